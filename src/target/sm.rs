//! NVIDIA's architectures, and which GPUs can run code that was built for each.

/// The GPUs of NVIDIA's Jetson boards. No other GPU runs their cubins.
const JETSON: [u32; 5] = [53, 62, 72, 87, 101];
/// Jetson Orin, which in turn takes no other GPU's cubins.
const ORIN: u32 = 87;

/// Such as `sm_80` or `sm_90a`. The order is the driver's preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sm {
    /// Ten times the major version, plus the minor one.
    pub number: u32,
    pub suffix: SmSuffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SmSuffix {
    None,
    /// `f`: the code uses features that only this major version has.
    Family,
    /// `a`: the code uses features that only this very GPU has.
    Architecture,
}

impl Sm {
    pub fn parse(processor: &str) -> Option<Self> {
        let rest = processor.strip_prefix("sm_")?;
        let digits = rest.trim_end_matches(char::is_alphabetic);
        let suffix = match &rest[digits.len()..] {
            "" => SmSuffix::None,
            "f" => SmSuffix::Family,
            "a" => SmSuffix::Architecture,
            _ => return None,
        };
        Some(Self { number: digits.parse().ok()?, suffix })
    }

    /// Whether `gpu` runs a cubin for this architecture, and so whether nvlink takes it for that
    /// GPU. A suffix on `gpu` does not matter, since it names the same hardware.
    pub fn cubin_runs_on(self, gpu: Self) -> bool {
        let is_exclusive = self.suffix == SmSuffix::Architecture
            || JETSON.contains(&self.number)
            || gpu.number == ORIN;
        if is_exclusive { self.number == gpu.number } else { self.is_in_family_before(gpu) }
    }

    /// Whether PTX or LTO IR for this architecture can be compiled for `gpu`.
    pub fn ptx_runs_on(self, gpu: Self) -> bool {
        match self.suffix {
            SmSuffix::None => self.number <= gpu.number,
            SmSuffix::Family => self.is_in_family_before(gpu),
            SmSuffix::Architecture => self.number == gpu.number,
        }
    }

    fn is_in_family_before(self, gpu: Self) -> bool {
        self.number / 10 == gpu.number / 10 && self.number <= gpu.number
    }
}
