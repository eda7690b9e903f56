//! Target triples. The text is kept as it came, since runtimes match on it.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// The fields that say nothing about the target: placeholders, and the vendors of CPU systems.
const IGNORED_FIELDS: [&str; 7] = ["", "unknown", "pc", "ibm", "conda", "redhat", "suse"];

/// Which back end links for a triple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Amdgpu,
    Nvptx,
    Spirv,
    Cpu,
}

/// Two triples are equal if they are spellings of one target, as are `x86_64-linux-gnu` and
/// `x86_64-pc-linux-gnu`: a runtime loads one image per device, so both must go into it.
#[derive(Clone, Debug)]
pub struct Triple {
    text: String,
    canonical: String,
}

impl Triple {
    pub fn new(text: &str) -> Self {
        let mut fields = text.split('-');
        let mut canonical = String::from(canonical_cpu(fields.next().unwrap_or_default()));
        for field in fields {
            if !IGNORED_FIELDS.contains(&field) {
                canonical.push('-');
                canonical.push_str(field);
            }
        }
        Self { text: text.into(), canonical }
    }

    /// The Linux triple for a processor such as `aarch64`.
    pub fn linux(cpu: &str) -> Self {
        Self::new(&format!("{cpu}-unknown-linux-gnu"))
    }

    /// The machine that this program runs on.
    pub fn native() -> Self {
        Self::linux(match std::env::consts::ARCH {
            "powerpc64" if cfg!(target_endian = "little") => "powerpc64le",
            "x86" => "i386",
            cpu => cpu,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The triple without a vendor, as Debian names its cross tools.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    pub fn cpu(&self) -> &str {
        self.canonical.split('-').next().unwrap_or_default()
    }

    pub fn family(&self) -> Option<Family> {
        match self.cpu() {
            "nvptx" | "nvptx64" => Some(Family::Nvptx),
            "x86_64" | "i386" | "aarch64" | "aarch64_be" | "powerpc64" | "powerpc64le"
            | "s390x" | "loongarch64" | "riscv64" => Some(Family::Cpu),
            cpu if cpu == "amdgcn" || cpu.starts_with("amdgpu") => Some(Family::Amdgpu),
            cpu if cpu.starts_with("spirv") => Some(Family::Spirv),
            _ => None,
        }
    }

    /// Whether a field starts with `prefix`, as `msvc19.33` does with `msvc`.
    pub fn has(&self, prefix: &str) -> bool {
        self.canonical.split('-').any(|field| field.starts_with(prefix))
    }

    pub fn is_windows(&self) -> bool {
        ["windows", "mingw", "cygwin", "uefi"].iter().any(|system| self.has(system))
    }

    pub fn pointer_size(&self) -> u8 {
        let is_64 = self.cpu().contains("64") || self.cpu() == "s390x";
        if is_64 && !self.has("gnux32") { 8 } else { 4 }
    }
}

fn canonical_cpu(cpu: &str) -> &str {
    match cpu {
        "amd64" => "x86_64",
        "i486" | "i586" | "i686" => "i386",
        "arm64" => "aarch64",
        "ppc64" => "powerpc64",
        "ppc64le" => "powerpc64le",
        "systemz" => "s390x",
        other => other,
    }
}

impl PartialEq for Triple {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl Eq for Triple {}

impl Ord for Triple {
    fn cmp(&self, other: &Self) -> Ordering {
        self.canonical.cmp(&other.canonical)
    }
}

impl PartialOrd for Triple {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Triple {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical.hash(state);
    }
}
