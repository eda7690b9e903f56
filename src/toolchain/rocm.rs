//! What lowering SPIR-V needs besides LLVM: a translator, and AMD's device libraries.

use super::caller::OLDEST_SERVED;
use super::search::{MissingTool, ToolSearch, real_directory};
use super::{Clang, Llvm};
use crate::sys::environment::Environment;
use crate::target::Arch;
use std::path::{Path, PathBuf};

const AMD_TRANSLATOR: &str = "amd-llvm-spirv";

/// Where Debian and Fedora put the device libraries.
const PACKAGED_LIBRARIES: [&str; 2] =
    ["/usr/lib/x86_64-linux-gnu/amdgcn/bitcode", "/usr/lib64/amdgcn/bitcode"];

/// Each defines a constant that the other libraries test. These are clang's defaults for HIP.
const DEFAULT_CONTROLS: [&str; 4] = [
    "oclc_daz_opt_off",
    "oclc_unsafe_math_off",
    "oclc_finite_only_off",
    "oclc_correctly_rounded_sqrt_on",
];

/// A program that translates between bitcode and SPIR-V.
pub struct Translator {
    pub path: PathBuf,
    /// It is AMD's, which knows `amdgcnspirv`, and not Khronos's.
    pub is_amds: bool,
}

/// A directory of AMD's device libraries.
pub struct DeviceLibraries {
    pub directory: PathBuf,
}

impl Translator {
    /// AMD's translator, if it is beside the tools of `llvm`, on `PATH` or in ROCm.
    pub fn amds(llvm: &Llvm) -> Option<Self> {
        let environment = llvm.environment();
        let names = [AMD_TRANSLATOR.to_owned()];
        let mut search = ToolSearch::new(AMD_TRANSLATOR);
        for clang in llvm.library_owners("clang") {
            search.add_directory(&clang.directory, &names);
        }
        search.add_variable(environment, "PATH", &names);
        search.add_directory(&environment.rocm_directory().join("llvm/bin"), &names);

        let path = search.found().next()?.clone();
        Some(Self { path, is_amds: true })
    }

    /// The best one whose bitcode the tools of `llvm` can read.
    pub fn for_reading_spirv(llvm: &Llvm) -> Result<Self, MissingTool> {
        if let Some(translator) =
            Self::amds(llvm).filter(|amds| llvm.can_read_output_of(&amds.path))
        {
            return Ok(translator);
        }
        let advice = "It is usually in the package llvm-spirv-19 or a later one, \
                      which must be no newer than clang";
        Ok(Self { path: llvm.older_companion("llvm-spirv", advice)?, is_amds: false })
    }
}

impl<'a> Llvm<'a> {
    /// The LLVM for code that shows no producer: ROCm's if that has a translator, or else the best.
    pub fn for_spirv(environment: &'a Environment, chosen: Option<PathBuf>) -> Self {
        let any = Self::new(environment, chosen.clone(), None, None);
        let mut directories = any.installations();
        if chosen.is_none()
            && let Some(translator) = Translator::amds(&any)
        {
            directories.splice(0..0, real_directory(&translator.path));
        }

        let mut served = directories.iter().map(|directory| Clang::in_directory(directory));
        let best = served.find(|llvm| llvm.major >= Some(OLDEST_SERVED));
        Self::new(environment, chosen, best, None)
    }
}

impl DeviceLibraries {
    /// Looks where clang does. `chosen` holds the directories that the user's flags name.
    pub fn find(llvm: &Llvm, chosen: &[PathBuf]) -> Result<Self, MissingTool> {
        let environment = llvm.environment();
        let mut places = chosen.to_vec();
        places.extend(environment.directories_in("HIP_DEVICE_LIB_PATH"));
        places.push(Self::directory_in(environment.rocm_directory()));
        for clang in llvm.library_owners("clang") {
            places.extend(places_beside(&clang));
        }
        places.extend(PACKAGED_LIBRARIES.map(PathBuf::from));
        places.dedup();

        if let Some(directory) = places.iter().find(|place| place.join("ocml.bc").is_file()) {
            return Ok(Self { directory: directory.clone() });
        }
        let advice = "They are in the package rocm-device-libs; \
                      HIP_DEVICE_LIB_PATH names their directory";
        Err(MissingTool::new("AMD's device libraries (ocml.bc, ockl.bc)", &places, advice))
    }

    /// Where the ROCm in `prefix` has them.
    pub fn directory_in(prefix: impl AsRef<Path>) -> PathBuf {
        prefix.as_ref().join("amdgcn/bitcode")
    }

    /// The files to link with code for `gpu`, in their order.
    pub fn files(
        &self,
        gpu: &Arch,
        is_wave64: bool,
        code_object_version: u32,
    ) -> Result<Vec<PathBuf>, MissingTool> {
        let file = |name: &str| self.directory.join(format!("{name}.bc"));
        let isa = format!("oclc_isa_version_{}", gpu.processor().trim_start_matches("gfx"));

        let mut files = Vec::new();
        for name in ["ocml", "ockl", &isa] {
            if !file(name).is_file() {
                let advice = "A later release of AMD's device libraries may have it";
                let places = std::slice::from_ref(&self.directory);
                return Err(MissingTool::new(&format!("{name}.bc"), places, advice));
            }
            files.push(file(name));
        }

        // Which of these exist depends on the release.
        let wave_size = format!("oclc_wavefrontsize64_{}", if is_wave64 { "on" } else { "off" });
        let abi = format!("oclc_abi_version_{code_object_version}00");
        let controls = DEFAULT_CONTROLS.into_iter().chain([&*wave_size, &*abi]);
        files.extend(controls.map(file).filter(|path| path.is_file()));
        if file("hip").is_file() {
            files.insert(0, file("hip"));
        }
        Ok(files)
    }
}

/// In its resource directory, and in the ROCm whose `llvm/bin` or `lib/llvm/bin` it is.
fn places_beside(clang: &Clang) -> Vec<PathBuf> {
    let mut prefixes = Vec::from_iter(clang.resource_dir().map(|directory| directory.join("lib")));
    if clang.directory.ends_with("llvm/bin") {
        prefixes.extend(clang.directory.ancestors().skip(2).take(2).map(PathBuf::from));
    }
    prefixes.into_iter().map(DeviceLibraries::directory_in).collect()
}
