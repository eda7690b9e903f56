//! An architecture: a processor and, for AMD, features that are on, off or left open.
//! AMD's rules are under "Target ID" in LLVM's `AMDGPUUsage.rst`.

use super::Sm;
use std::collections::BTreeMap;
use std::fmt;

/// The features that a target ID can set.
const FEATURES: [&str; 2] = ["sramecc", "xnack"];

/// Such as `gfx90a:xnack+` or `sm_80`. A generic one has no processor.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    processor: String,
    /// Each has the sign `+` or `-`, so that images sort by their spelling, as upstream's do.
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
        let mut features = BTreeMap::new();
        for part in parts {
            if let Some(name) = part.strip_suffix('+') {
                features.insert(name.into(), '+');
            } else if let Some(name) = part.strip_suffix('-') {
                features.insert(name.into(), '-');
            } else {
                // This is no target ID, so it can only equal the same text.
                return Self { processor: text.into(), features: BTreeMap::new() };
            }
        }
        Self { processor, features }
    }

    pub fn is_generic(&self) -> bool {
        self.processor.is_empty()
    }

    pub fn processor(&self) -> &str {
        &self.processor
    }

    pub fn is_amd(&self) -> bool {
        self.processor.starts_with("gfx")
    }

    /// `None` unless this is one of NVIDIA's.
    pub fn sm(&self) -> Option<Sm> {
        Sm::parse(&self.processor)
    }

    /// Whether it stands for several of AMD's processors, as `gfx9-generic` does.
    pub fn is_family(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    /// From gfx10 on, an AMD GPU's wavefronts have 32 lanes unless the code asks for 64.
    pub fn has_wave64_by_default(&self) -> bool {
        !self.processor.starts_with("gfx1")
    }

    /// The features as LLVM's `-mattr` spells them: `+xnack`.
    pub fn attributes(&self) -> Vec<String> {
        self.features.iter().map(|(name, sign)| format!("{sign}{name}")).collect()
    }

    /// Whether code built for `self` may go into an image for `other`. This goes one way: `other`
    /// must set each feature that `self` sets, and may set more.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        if self.is_generic() {
            return true;
        }
        self.processor == other.processor
            && self.features.iter().all(|(name, sign)| other.features.get(name) == Some(sign))
    }

    /// The least specific architecture that both are compatible with, if there is one.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let mut merged = if self.is_generic() { other.clone() } else { self.clone() };
        merged.features.extend(other.features.clone());

        if !self.is_compatible_with(&merged) || !other.is_compatible_with(&merged) {
            return None;
        }
        Some(merged)
    }

    /// Whether a code object for `self` can run on some device that `device` describes. Unlike
    /// in a link, a family such as `gfx9-generic` counts for its members.
    pub fn may_run_on(&self, device: &Self) -> bool {
        let mut code = self.clone();
        if family_of(&device.processor) == Some(&self.processor) {
            code.processor = device.processor.clone();
        }
        code.merge(device).is_some()
    }

    /// The devices that this target ID describes, as far as `codes` tell them apart: one for each
    /// setting of the features that it leaves open and that one of them sets.
    pub(super) fn settings<'a>(&self, codes: impl Iterator<Item = &'a Self> + Clone) -> Vec<Self> {
        let mut devices = vec![self.clone()];
        for feature in FEATURES {
            let matters = codes.clone().any(|code| code.features.contains_key(feature));
            if matters && !self.features.contains_key(feature) {
                let on = devices.iter().map(|device| device.with_feature(feature, '+'));
                let off = devices.iter().map(|device| device.with_feature(feature, '-'));
                devices = on.chain(off).collect();
            }
        }
        devices
    }

    fn with_feature(&self, name: &str, sign: char) -> Self {
        let mut arch = self.clone();
        arch.features.insert(name.into(), sign);
        arch
    }
}

/// The generic processor whose code runs on `processor`, by the table "AMDGPU Generic Processors".
fn family_of(processor: &str) -> Option<&'static str> {
    match processor.strip_prefix("gfx")?.as_bytes() {
        b"900" | b"902" | b"904" | b"906" | b"909" | b"90c" => Some("gfx9-generic"),
        b"940" | b"941" | b"942" | b"950" => Some("gfx9-4-generic"),
        [b'1', b'0', b'1', _] => Some("gfx10-1-generic"),
        [b'1', b'0', b'3', _] => Some("gfx10-3-generic"),
        [b'1', b'1', b'0' | b'5', _] => Some("gfx11-generic"),
        [b'1', b'2', b'0', _] => Some("gfx12-generic"),
        [b'1', b'2', b'5', _] => Some("gfx12-5-generic"),
        _ => None,
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (name, sign) in &self.features {
            write!(f, ":{name}{sign}")?;
        }
        Ok(())
    }
}
