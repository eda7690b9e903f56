//! Which images of a fat binary a GPU would load. Every command asks here.
//!
//! | Runtime | It takes, best first |
//! |---|---|
//! | HIP, OpenMP on AMD | Code for the processor; code for its generic family; `amdgcnspirv`, which it compiles. A feature that the code sets must match |
//! | CUDA, OpenMP on NVIDIA | A cubin of the same major version; PTX, which it compiles. Neither may be newer than the GPU, and the newest wins |
//!
//! The sources are `hip_fatbin.cpp` in ROCm's CLR, and "Binary Compatibility" and "Feature Set
//! Compiler Targets" in the CUDA C++ Programming Guide.

use super::{Arch, Sm};
use std::collections::BTreeSet;

/// The architecture of SPIR-V that HIP's runtime compiles for any AMD GPU.
pub const AMD_SPIRV_ARCH: &str = "amdgcnspirv";

/// What the rule needs to know of an image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    pub arch: Arch,
    pub form: Form,
}

/// NVIDIA gives three forms of code the same architecture, though they serve different GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// A cubin, or any other vendor's image.
    Plain,
    Ptx,
    /// Only `nvlink -dlto` reads it. No driver does.
    LtoIr,
}

/// How well code suits a GPU. The greater is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    pub path: LoadPath,
    /// Of NVIDIA's code on one path, the driver takes the newest and then the most specific.
    version: Option<Sm>,
}

/// How code comes to run, from the last resort to the first choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoadPath {
    /// The runtime compiles it when it loads it.
    Compiled,
    /// It is machine code for a family of AMD processors, such as `gfx11-generic`.
    Family,
    Native,
}

impl Code {
    /// How this code suits `gpu`; `None` if it cannot run there. If `gpu` leaves a feature open,
    /// either setting will do. Code that names no architecture suits no GPU in particular.
    pub fn fit(&self, gpu: &Arch) -> Option<Fit> {
        if self.arch.is_generic() || gpu.is_generic() {
            return None;
        }
        if let Some(code) = self.arch.sm() {
            return nvidia_fit(code, self.form, gpu.sm()?);
        }

        let path = if self.arch.processor() == AMD_SPIRV_ARCH && gpu.is_amd() {
            LoadPath::Compiled
        } else if !self.arch.may_run_on(gpu) {
            return None;
        } else if self.arch.processor() == gpu.processor() {
            LoadPath::Native
        } else {
            LoadPath::Family
        };
        Some(Fit { path, version: None })
    }

    pub fn is_for_vendor_of(&self, gpu: &Arch) -> bool {
        let is_amd = self.arch.is_amd() || self.arch.processor() == AMD_SPIRV_ARCH;
        (is_amd && gpu.is_amd()) || (self.arch.sm().is_some() && gpu.sm().is_some())
    }
}

fn nvidia_fit(code: Sm, form: Form, gpu: Sm) -> Option<Fit> {
    let path = match form {
        Form::Plain if code.cubin_runs_on(gpu) => LoadPath::Native,
        Form::Ptx if code.ptx_runs_on(gpu) => LoadPath::Compiled,
        _ => return None,
    };
    Some(Fit { path, version: Some(code) })
}

/// What a runtime would do with one fat binary on one kind of GPU.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// The indices of the images that it may load.
    pub images: BTreeSet<usize>,
    /// The worst path that any such GPU takes; `None` if one of them finds nothing to load.
    pub path: Option<LoadPath>,
}

/// The choice that the runtime makes among the `images` of one fat binary.
///
/// `gfx90a` stands for that processor with XNACK on and for the same with XNACK off, which may
/// load different images. The choice covers them all.
pub fn choose(images: &[Code], gpu: &Arch) -> Choice {
    choose_by(images, gpu, |fit| fit)
}

/// The same for `images` that still wait for their device link. That link also takes a cubin for
/// an older GPU, which may be all that one of the source files has.
pub fn choose_for_link(images: &[Code], gpu: &Arch) -> Choice {
    choose_by(images, gpu, |fit| Fit { version: None, ..fit })
}

/// Of those `images` that are PTX, or of those that are LTO IR, what would be compiled for `gpu`.
pub fn choose_among(form: Form, images: &[Code], gpu: &Arch) -> BTreeSet<usize> {
    let mut as_ptx = Vec::new();
    for image in images {
        let arch = if image.form == form { image.arch.clone() } else { Arch::default() };
        as_ptx.push(Code { arch, form: Form::Ptx });
    }
    choose(&as_ptx, gpu).images
}

fn choose_by(images: &[Code], gpu: &Arch, rank: impl Fn(Fit) -> Fit) -> Choice {
    let mut choice = Choice { images: BTreeSet::new(), path: Some(LoadPath::Native) };
    for device in gpu.settings(images.iter().map(|image| &image.arch)) {
        let fits: Vec<_> = images.iter().map(|image| image.fit(&device).map(&rank)).collect();
        let best = fits.iter().copied().max().flatten();
        choice.path = choice.path.min(best.map(|fit| fit.path));

        if best.is_some() {
            choice.images.extend((0..images.len()).filter(|&index| fits[index] == best));
        }
    }
    choice
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `compute_80` is PTX for `sm_80`, and `lto_80` is LTO IR.
    fn code(name: &str) -> Code {
        let (number, form) = match name.split_once('_') {
            Some(("compute", number)) => (number, Form::Ptx),
            Some(("lto", number)) => (number, Form::LtoIr),
            _ => return Code { arch: Arch::new(name), form: Form::Plain },
        };
        Code { arch: Arch::new(&format!("sm_{number}")), form }
    }

    fn codes(names: &str) -> Vec<Code> {
        names.split(' ').map(code).collect()
    }

    fn loaded(names: &str, gpu: &str) -> String {
        let choice = choose(&codes(names), &Arch::new(gpu));
        let names: Vec<_> = names.split(' ').collect();
        choice.images.iter().map(|&index| names[index]).collect::<Vec<_>>().join(" ")
    }

    fn path(names: &str, gpu: &str) -> Option<LoadPath> {
        choose(&codes(names), &Arch::new(gpu)).path
    }

    #[test]
    fn the_nearest_cubin_of_the_same_major_version_is_loaded() {
        let images = "sm_75 sm_80 sm_86 sm_90 sm_100";
        assert_eq!(loaded(images, "sm_80"), "sm_80");
        assert_eq!(loaded(images, "sm_89"), "sm_86");
        assert_eq!(loaded(images, "sm_103"), "sm_100");
        assert_eq!(loaded(images, "sm_70"), "");
        assert_eq!(loaded(images, "sm_120"), "");
    }

    #[test]
    fn ptx_is_the_last_resort() {
        let images = "sm_80 compute_75 compute_86 compute_100";
        assert_eq!(loaded(images, "sm_86"), "sm_80");
        assert_eq!(loaded(images, "sm_90"), "compute_86");
        assert_eq!(path(images, "sm_86"), Some(LoadPath::Native));
        assert_eq!(path(images, "sm_90"), Some(LoadPath::Compiled));
        assert_eq!(path(images, "sm_70"), None);
    }

    #[test]
    fn suffixes_narrow_code_and_give_it_precedence() {
        assert_eq!(loaded("sm_90a sm_90", "sm_90"), "sm_90a");
        assert_eq!(loaded("sm_90", "sm_90a"), "sm_90");
        assert_eq!(loaded("compute_90a sm_90", "sm_90"), "sm_90");
        assert_eq!(loaded("sm_100a sm_100f sm_100", "sm_103"), "sm_100f");
        assert_eq!(loaded("compute_90a compute_100f compute_80", "sm_103"), "compute_100f");
        assert_eq!(loaded("compute_90a compute_100f compute_80", "sm_120"), "compute_80");
    }

    #[test]
    fn jetson_stands_apart() {
        assert_eq!(loaded("sm_86 sm_87", "sm_89"), "sm_86");
        assert_eq!(loaded("sm_86 sm_87", "sm_87"), "sm_87");
        assert_eq!(loaded("sm_86 compute_80", "sm_87"), "compute_80");
    }

    #[test]
    fn amd_falls_back_on_the_family_and_then_on_spirv() {
        let images = "gfx1100 gfx11-generic amdgcnspirv";
        assert_eq!(loaded(images, "gfx1100"), "gfx1100");
        assert_eq!(loaded(images, "gfx1151"), "gfx11-generic");
        assert_eq!(loaded(images, "gfx90a"), "amdgcnspirv");
        assert_eq!(loaded(images, "amdgcnspirv"), "amdgcnspirv");
        assert_eq!(loaded(images, "sm_80"), "");
    }

    #[test]
    fn an_open_feature_stands_for_both_settings() {
        let both = "gfx90a:xnack+ gfx90a:xnack- amdgcnspirv";
        assert_eq!(loaded(both, "gfx90a"), "gfx90a:xnack+ gfx90a:xnack-");
        assert_eq!(loaded(both, "gfx90a:xnack-"), "gfx90a:xnack-");

        assert_eq!(loaded("gfx90a:xnack+ amdgcnspirv", "gfx90a"), "gfx90a:xnack+ amdgcnspirv");
        assert_eq!(path("gfx90a:xnack+", "gfx90a"), None);
        assert_eq!(path("gfx90a:xnack+ gfx1100", "gfx1100"), Some(LoadPath::Native));
    }

    #[test]
    fn lto_ir_is_for_the_link_alone() {
        let images = "lto_75 lto_80 sm_86 lto_90";
        assert_eq!(loaded(images, "sm_90"), "");
        assert_eq!(
            choose_among(Form::LtoIr, &codes(images), &Arch::new("sm_86")),
            BTreeSet::from([1])
        );
    }

    #[test]
    fn a_link_takes_every_cubin_that_fits() {
        let choice = choose_for_link(&codes("sm_70 sm_80 sm_86 sm_89"), &Arch::new("sm_86"));
        assert_eq!(choice.images, BTreeSet::from([1, 2]));
    }
}
