//! Target triples. The text is kept as it came, since runtimes match on it.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// The fields that say nothing about the target: placeholders, and the vendors of CPU systems.
const IGNORED_FIELDS: [&str; 7] = ["", "unknown", "pc", "ibm", "conda", "redhat", "suse"];

/// The triple under which AMD's runtimes know every one of its GPUs.
const AMD_HSA: &str = "amdgcn-amd-amdhsa";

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

        if canonical.starts_with("amdgcn-") && canonical.contains("-amdhsa") {
            canonical = AMD_HSA.into();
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

    /// The names that a directory or an option may have for this triple, the likeliest first.
    pub fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.text.clone(), self.three_fields(), self.canonical.clone()];
        if let Some(rest) = self.canonical.strip_prefix("amdgcn") {
            spellings.push(format!("amdgpu{rest}"));
        }
        spellings
    }

    /// The triple with exactly four fields, as the ID of a bundle's entry has it. The last is
    /// empty unless it names an environment.
    pub fn four_fields(&self) -> String {
        if self.canonical == AMD_HSA {
            return format!("{AMD_HSA}-");
        }
        let environment = self.text.splitn(4, '-').nth(3).filter(|&field| field != "unknown");
        format!("{}-{}", self.three_fields(), environment.unwrap_or_default())
    }

    /// The processor, the vendor and the system.
    fn three_fields(&self) -> String {
        let mut fields: Vec<_> = self.text.split('-').collect();
        fields.resize(3, "unknown");
        fields.join("-")
    }

    /// The one GPU that the triple names, as `amdgpu9.0a` names `gfx90a`. A family, such as
    /// `amdgpu9` or `amdgpu10.3`, has fewer digits.
    pub fn processor(&self) -> Option<String> {
        let version = self.text.split('-').next()?.strip_prefix("amdgpu")?;
        let (major, minor_and_stepping) = version.split_once('.')?;
        if minor_and_stepping.len() != 2 {
            return None;
        }
        Some(format!("gfx{major}{minor_and_stepping}"))
    }

    pub fn cpu(&self) -> &str {
        self.canonical.split('-').next().unwrap_or_default()
    }

    pub fn family(&self) -> Option<Family> {
        match self.cpu() {
            "nvptx" | "nvptx64" => Some(Family::Nvptx),
            "x86_64" | "i386" | "aarch64" | "aarch64_be" | "powerpc64" | "powerpc64le"
            | "s390x" | "loongarch64" | "riscv64" => Some(Family::Cpu),
            "amdgcn" => Some(Family::Amdgpu),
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
        // LLVM 23 added the name `amdgpu`, which may have a GPU's version after it.
        other if other.starts_with("amdgpu") => "amdgcn",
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
