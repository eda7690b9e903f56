//! An architecture: a processor and, for AMD, features that are on, off or left open.

use std::collections::BTreeMap;
use std::fmt;

/// Such as `gfx90a:xnack+` or `sm_80`. A generic one has no processor.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    processor: String,
    /// With `+` or `-`, so that images sort by their spelling, as upstream's do.
    features: BTreeMap<String, char>,
}

impl Arch {
    pub fn new(text: &str) -> Self {
        // LLVM 19 and 20 write nothing where later ones write "generic".
        if text == "generic" {
            return Self::default();
        }
        let mut parts = text.split(':');
        let processor = parts.next().unwrap_or_default().into();
        let feature =
            |part: &str| Some((part.strip_suffix(['+', '-'])?.into(), part.chars().last()?));
        match parts.map(feature).collect() {
            Some(features) => Self { processor, features },
            None => Self { processor: text.into(), features: BTreeMap::new() },
        }
    }

    pub fn is_generic(&self) -> bool {
        self.processor.is_empty()
    }

    pub fn processor(&self) -> &str {
        &self.processor
    }

    /// The features as LLVM's `-mattr` spells them: `+xnack`.
    pub fn attributes(&self) -> Vec<String> {
        self.features.iter().map(|(name, sign)| format!("{sign}{name}")).collect()
    }

    pub fn is_compatible_with(&self, other: &Self) -> bool {
        self.is_generic()
            || self.processor == other.processor
                && self.features.iter().all(|(name, sign)| other.features.get(name) == Some(sign))
    }

    pub fn merge(&self, other: &Self) -> Option<Self> {
        let mut joined = if self.is_generic() { other } else { self }.clone();
        joined.features.extend(other.features.clone());
        (self.is_compatible_with(&joined) && other.is_compatible_with(&joined)).then_some(joined)
    }

    /// Whether a code object for `self` can run on some device that `device` describes. Unlike
    /// in a link, a family such as `gfx9-generic` counts for its members.
    pub fn may_run_on(&self, device: &Self) -> bool {
        let as_member = Self { processor: device.processor.clone(), ..self.clone() };
        let is_member = family(&device.processor).contains(&self.processor.as_str());
        if is_member { &as_member } else { self }.merge(device).is_some()
    }
}

/// The generic processors whose code runs on `processor`.
fn family(processor: &str) -> &'static [&'static str] {
    match processor.strip_prefix("gfx").unwrap_or_default().as_bytes() {
        b"900" | b"902" | b"904" | b"906" | b"909" | b"90c" => &["gfx9-generic"],
        b"940" | b"941" | b"942" | b"950" => &["gfx9-4-generic"],
        [b'1', b'0', b'1', _] => &["gfx10-1-generic"],
        [b'1', b'0', b'3', _] => &["gfx10-3-generic"],
        [b'1', b'1', b'0' | b'5', _] => &["gfx11-generic"],
        [b'1', b'2', b'0', _] => &["gfx12-generic"],
        [b'1', b'2', b'5', _] => &["gfx12-5-generic"],
        _ => &[],
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features.iter().try_for_each(|(name, sign)| write!(f, ":{name}{sign}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Arch;

    #[test]
    fn serving_goes_from_less_to_more_specific() {
        let serves = |a, b| Arch::new(a).is_compatible_with(&Arch::new(b));
        assert!(serves("generic", "gfx90a:xnack+") && serves("gfx90a", "gfx90a:xnack+"));
        assert!(!serves("gfx90a:xnack+", "gfx90a") && !serves("gfx90a", "generic"));
        assert!(!serves("gfx90a:xnack+", "gfx90a:xnack-") && !serves("gfx9-generic", "gfx900"));
    }

    #[test]
    fn a_join_has_the_features_of_both() {
        let join = |a, b| Arch::new(a).merge(&Arch::new(b)).map(|arch| arch.to_string());
        assert_eq!(join("gfx90a:xnack+", "gfx90a:sramecc-").unwrap(), "gfx90a:sramecc-:xnack+");
        assert_eq!(join("gfx90a:xnack+", "gfx90a:xnack-"), None);
        assert_eq!(join("gfx90a", "gfx942"), None);
    }

    #[test]
    fn a_family_runs_on_its_members_only() {
        let runs = |a, b| Arch::new(a).may_run_on(&Arch::new(b));
        assert!(runs("gfx11-generic", "gfx1151") && runs("gfx90a:xnack-", "gfx90a"));
        assert!(!runs("gfx9-generic", "gfx90a") && !runs("gfx90a:xnack-", "gfx90a:xnack+"));
    }
}
