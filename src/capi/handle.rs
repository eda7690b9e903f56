//! What a C handle holds, in safe code.

use crate::fatbin::{self, Bundle, Error, PortableModules, Tools, names, relocatable_arch};
use crate::format::compressed::DEFAULT_LEVEL;
use crate::sys::path_from;
use crate::sys::spool::Spool;
use crate::target::{Arch, Family};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};

/// `hipFatbinResult`. The numbers are part of the C interface.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Status {
    Success = 0,
    NullPointer = 1,
    EmptyInput = 2,
    UnsupportedAction = 3,
    InvalidFatbin = 4,
    NotFound = 5,
    ArchMismatch = 6,
    UnrecognizedOption = 7,
    LinkFailed = 8,
    Internal = 9,
}

impl Status {
    pub fn describe(number: c_int) -> &'static CStr {
        const TEXTS: [&CStr; 10] = [
            c"success",
            c"a required pointer is null",
            c"the input is empty",
            c"the input is not of the kind that this function takes",
            c"the input is damaged, or is not a fat binary",
            c"there is no image for that architecture",
            c"the code is for another architecture",
            c"an option is not recognised",
            c"the relocatable code could not be linked",
            c"internal error, or hipFatbinGet was called without hipFatbinSize",
        ];
        match usize::try_from(number) {
            Ok(index) if index < TEXTS.len() => TEXTS[index],
            _ => c"unknown result code",
        }
    }

    fn of(error: &Error) -> Self {
        match error {
            Error::Malformed(_) => Self::InvalidFatbin,
            Error::Unsupported(_) => Self::UnsupportedAction,
            Error::ArchMismatch { .. } => Self::ArchMismatch,
            Error::MissingTool(_) | Error::ToolFailed { .. } | Error::Io(_) => Self::LinkFailed,
        }
    }
}

#[derive(Default)]
pub struct Handle {
    bundle: Bundle,
    compress: bool,
    tools: Tools,
    /// Linked only when the size is asked for, so that objects may refer to later ones.
    relocatable: BTreeMap<Arch, Vec<Vec<u8>>>,
    /// The GPUs of `-arch=`, and the SPIR-V to lower for them when the size is asked for.
    gpus: Vec<Arch>,
    portable: PortableModules,
    /// The fat binary, from `hipFatbinSize` until the next change.
    built: Option<Vec<u8>>,
    /// What `hipFatbinGetErrorLog` returns.
    log: CString,
}

impl Handle {
    pub fn apply(&mut self, option: &CStr) -> Result<(), Status> {
        match option.to_bytes() {
            b"-compress" | b"-compress=true" | b"-compress-all" => self.compress = true,
            b"-compress=false" => self.compress = false,
            // These options of nvFatbin's make no difference to a HIP bundle.
            b"-64" | b"-g" | b"-host=linux" => {}
            other if let Some(ids) = other.strip_prefix(b"-arch=") => {
                self.gpus.extend(String::from_utf8_lossy(ids).split(',').map(Arch::new));
                if !self.gpus.iter().all(Arch::is_amd) {
                    return Err(Status::UnrecognizedOption);
                }
            }
            other => {
                let directory =
                    other.strip_prefix(b"-llvm-bin=").ok_or(Status::UnrecognizedOption)?;
                self.tools = self.tools.clone().llvm_bin(path_from(directory));
            }
        }
        Ok(())
    }

    pub fn add_code_object(&mut self, code: &[u8], arch: &CStr) -> Result<(), Status> {
        self.change_bundle(|bundle| bundle.add_code_object(code, &arch.to_string_lossy()))
    }

    pub fn add_spirv(&mut self, module: &[u8]) -> Result<(), Status> {
        self.change_bundle(|bundle| bundle.add_spirv(module))?;
        self.keep_for_lowering(module)
    }

    pub fn merge(&mut self, other: &[u8]) -> Result<(), Status> {
        self.change_bundle(|bundle| bundle.merge(other))?;
        self.keep_for_lowering(other)
    }

    fn keep_for_lowering(&mut self, file: &[u8]) -> Result<(), Status> {
        if self.gpus.is_empty() {
            return Ok(());
        }
        let origin = format!("input{}", self.portable.len());
        let added = self.portable.add_from(file.to_vec().into(), &origin, &Spool::in_memory());
        self.record(added).map(drop)
    }

    /// Takes amdgcn code, bare or embedded in a host object.
    pub fn add_relocatable(&mut self, code: &[u8]) -> Result<(), Status> {
        for object in self.record(relocatable_objects(code))? {
            self.relocatable.entry(object.arch).or_default().push(object.bytes);
        }
        self.built = None;
        Ok(())
    }

    pub fn remove(&mut self, arch: &CStr) -> Result<(), Status> {
        if arch.is_empty() {
            return Err(Status::EmptyInput);
        }
        let id = arch.to_string_lossy();
        let arch = Arch::new(&id);

        let pending_before = self.relocatable.len() + self.gpus.len();
        self.gpus.retain(|gpu| !names(&arch, gpu));
        self.relocatable.retain(|own, _| !names(&arch, own));
        let removed_images = self.bundle.remove(&id);
        if removed_images == 0 && self.relocatable.len() + self.gpus.len() == pending_before {
            return Err(Status::NotFound);
        }
        self.built = None;
        Ok(())
    }

    pub fn build(&mut self) -> Result<&[u8], Status> {
        if self.built.is_none() {
            let result = self.link_and_bundle();
            self.built = Some(self.record(result)?);
        }
        self.built()
    }

    /// Only what `build` last measured may be copied out: the caller's buffer has that size.
    pub fn built(&self) -> Result<&[u8], Status> {
        self.built.as_deref().ok_or(Status::Internal)
    }

    pub fn log(&self) -> &CStr {
        &self.log
    }

    fn link_and_bundle(&self) -> Result<Vec<u8>, Error> {
        let mut bundle = self.bundle.clone();
        if !self.gpus.is_empty() && self.portable.len() > 0 {
            self.tools
                .with_lowerer(|lowerer| self.portable.add_to(&mut bundle, &self.gpus, lowerer))?;
        }
        for arch in self.relocatable.keys() {
            if !self.joins_another_link(arch) {
                bundle.add_code_object(&self.link(arch)?, "")?;
            }
        }

        if self.compress {
            bundle.compress(DEFAULT_LEVEL);
        }
        bundle.to_bytes()
    }

    /// Code for `gfx90a` is linked into the image for `gfx90a:xnack+`, if there is one, and then
    /// gets no image of its own.
    fn joins_another_link(&self, arch: &Arch) -> bool {
        self.relocatable.keys().any(|other| other != arch && arch.is_compatible_with(other))
    }

    /// Links all the relocatable code that is compatible with `arch`.
    fn link(&self, arch: &Arch) -> Result<Vec<u8>, Error> {
        let mut inputs = Vec::new();
        for (own, objects) in &self.relocatable {
            if own.is_compatible_with(arch) {
                inputs.extend(objects.iter().map(Vec::as_slice));
            }
        }
        self.tools.link_code_object(&inputs, &arch.to_string())
    }

    fn change_bundle(
        &mut self,
        change: impl FnOnce(&mut Bundle) -> Result<&mut Bundle, Error>,
    ) -> Result<(), Status> {
        let result = change(&mut self.bundle).map(|_| ());
        self.record(result)?;
        self.built = None;
        Ok(())
    }

    /// Puts an error's text into the log, or clears the log after a success.
    fn record<T>(&mut self, result: Result<T, Error>) -> Result<T, Status> {
        match result {
            Ok(value) => {
                self.log = CString::default();
                Ok(value)
            }
            Err(error) => {
                self.log = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
                Err(Status::of(&error))
            }
        }
    }
}

struct RelocatableObject {
    arch: Arch,
    bytes: Vec<u8>,
}

/// Copies the amdgcn images out of `code`, because the caller may free it.
fn relocatable_objects(code: &[u8]) -> Result<Vec<RelocatableObject>, Error> {
    let mut objects = Vec::new();
    for image in fatbin::read(code)? {
        let target = image.target();
        if target.triple.family() != Some(Family::Amdgpu) {
            continue;
        }

        // A code object that is linked already is refused now, and not by the linker later.
        relocatable_arch(image.bytes()?)?;
        objects.push(RelocatableObject { arch: target.arch, bytes: image.bytes()?.to_vec() });
    }

    if objects.is_empty() {
        return Err(Error::Unsupported("this holds no relocatable code for an AMD GPU".into()));
    }
    Ok(objects)
}
