//! The SPIR-V modules of one program, on their way to native code objects.

use super::{Bundle, Error, Image, OrMalformed, Result, check_spirv};
use crate::backend::DeviceInput;
use crate::container::{self, Data};
use crate::format::{Magic, amdgpu, spirv};
use crate::rewrite::lower::{Job, Lowerer};
use crate::sys::blob::Blob;
use crate::sys::spool::Spool;
use crate::target::Arch;
use anyhow::bail;

#[derive(Default)]
pub(crate) struct PortableModules {
    modules: Vec<DeviceInput>,
}

impl PortableModules {
    pub fn len(&self) -> usize {
        self.modules.len()
    }

    /// Takes the modules of `file`, which is one or holds some, and returns how many it has.
    pub fn add_from(&mut self, file: Blob, origin: &str, spool: &Spool) -> Result<usize> {
        let modules = modules_in(file, spool)?;
        for module in &modules {
            check_spirv(module)?;
            if self.modules.iter().all(|other| other.bytes[..] != module[..]) {
                self.modules.push(DeviceInput { origin: origin.into(), bytes: module.clone() });
            }
        }
        Ok(modules.len())
    }

    /// A code object for each of `gpus`.
    pub fn lower(&self, gpus: &[Arch], lowerer: &Lowerer) -> anyhow::Result<Vec<Blob>> {
        if self.modules.is_empty() {
            bail!(Error::Unsupported("there is no SPIR-V module to lower".into()));
        }

        let mut jobs = Vec::new();
        for gpu in gpus {
            if !gpu.is_amd() {
                bail!(Error::Unsupported(format!("'{gpu}' is not an AMD GPU, such as gfx90a")));
            }
            jobs.push(Job { modules: self.modules.clone(), gpu: gpu.clone() });
        }
        lowerer.lower(jobs)
    }

    /// Adds the code objects to `bundle`. One of several modules is not the program, so the bundle
    /// then loses its SPIR-V. Returns whether it did.
    pub fn add_to(
        &self,
        bundle: &mut Bundle,
        gpus: &[Arch],
        lowerer: &Lowerer,
    ) -> anyhow::Result<bool> {
        for code_object in self.lower(gpus, lowerer)? {
            bundle.add_shared_code_object(code_object, "")?;
        }
        Ok(self.modules.len() > 1 && bundle.remove(amdgpu::SPIRV_ARCH) > 0)
    }
}

fn modules_in(file: Blob, spool: &Spool) -> Result<Vec<Blob>> {
    match Magic::of(&file) {
        Magic::Spirv => Ok(vec![file]),
        Magic::SizePrefixedSpirv => {
            Ok(vec![file.share(spirv::strip_size_prefix(&file).or_malformed()?)])
        }
        Magic::Bundle | Magic::CompressedBundle => {
            let root = container::parse(Data::Shared(file)).map_err(Error::from_container)?;
            let images = root.images().into_iter().map(Image);
            images
                .filter(|image| image.target().is_amd_spirv())
                .map(|image| image.load(spool))
                .collect()
        }
        _ => Ok(Vec::new()),
    }
}
