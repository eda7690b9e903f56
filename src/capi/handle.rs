//! What a C handle holds, in safe code.

use crate::fatbin::{self, Bundle, Error, Tools, names, relocatable_arch};
use crate::format::compressed::DEFAULT_LEVEL;
use crate::sys::path_from;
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
        usize::try_from(number)
            .ok()
            .and_then(|index| TEXTS.get(index))
            .unwrap_or(&c"unknown result code")
    }
}

#[derive(Default)]
pub struct Handle {
    bundle: Bundle,
    compress: bool,
    tools: Tools,
    /// Linked only when the size is asked for, so that objects may refer to later ones.
    relocatable: BTreeMap<Arch, Vec<Vec<u8>>>,
    built: Option<Vec<u8>>,
    log: CString,
}

impl Handle {
    pub fn apply(&mut self, option: &CStr) -> Result<(), Status> {
        match option.to_bytes() {
            b"-compress" | b"-compress=true" | b"-compress-all" => self.compress = true,
            b"-compress=false" => self.compress = false,
            // nvFatbin's, and true of every bundle or without meaning in one.
            b"-64" | b"-g" | b"-host=linux" => {}
            other => {
                let directory =
                    other.strip_prefix(b"-llvm-bin=").ok_or(Status::UnrecognizedOption)?;
                self.tools = self.tools.clone().llvm_bin(path_from(directory));
            }
        }
        Ok(())
    }

    pub fn add_code_object(&mut self, code: &[u8], arch: &CStr) -> Result<(), Status> {
        self.change(|this| this.bundle.add_code_object(code, &arch.to_string_lossy()).map(drop))
    }

    pub fn add_spirv(&mut self, module: &[u8]) -> Result<(), Status> {
        self.change(|this| this.bundle.add_spirv(module).map(drop))
    }

    pub fn merge(&mut self, other: &[u8]) -> Result<(), Status> {
        self.change(|this| this.bundle.merge(other).map(drop))
    }

    /// Takes amdgcn code, bare or embedded in a host object.
    pub fn add_relocatable(&mut self, code: &[u8]) -> Result<(), Status> {
        self.change(|this| {
            let mut found = Vec::new();
            for image in fatbin::read(code)?
                .iter()
                .filter(|image| image.target().triple.family() == Some(Family::Amdgpu))
            {
                relocatable_arch(image.bytes()?)?;
                found.push((image.target().arch, image.bytes()?.to_vec()));
            }
            if found.is_empty() {
                return Err(Error::Unsupported(
                    "this holds no relocatable code for an AMD GPU".into(),
                ));
            }
            found
                .into_iter()
                .for_each(|(arch, bytes)| this.relocatable.entry(arch).or_default().push(bytes));
            Ok(())
        })
    }

    pub fn remove(&mut self, arch: &CStr) -> Result<(), Status> {
        if arch.is_empty() {
            return Err(Status::EmptyInput);
        }
        let (arch, waiting) = (arch.to_string_lossy(), self.relocatable.len());
        self.relocatable.retain(|own, _| !names(&Arch::new(&arch), own));
        if self.bundle.remove(&arch) == 0 && self.relocatable.len() == waiting {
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
        let is_part_of_another = |arch: &Arch| {
            self.relocatable.keys().any(|other| other != arch && arch.is_compatible_with(other))
        };
        for arch in self.relocatable.keys().filter(|arch| !is_part_of_another(arch)) {
            let serving = self.relocatable.iter().filter(|(own, _)| own.is_compatible_with(arch));
            let objects: Vec<&[u8]> =
                serving.flat_map(|(_, objects)| objects).map(Vec::as_slice).collect();
            bundle
                .add_code_object(&self.tools.link_code_object(&objects, &arch.to_string())?, "")?;
        }
        if self.compress {
            bundle.compress(DEFAULT_LEVEL);
        }
        bundle.to_bytes()
    }

    fn change(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Status> {
        let result = work(self).inspect(|()| self.built = None);
        self.record(result)
    }

    fn record<T>(&mut self, result: Result<T, Error>) -> Result<T, Status> {
        let text = result.as_ref().err().map(|error| error.to_string().replace('\0', " "));
        self.log = CString::new(text.unwrap_or_default()).unwrap_or_default();
        result.map_err(|error| match error {
            Error::Malformed(_) => Status::InvalidFatbin,
            Error::Unsupported(_) => Status::UnsupportedAction,
            Error::ArchMismatch { .. } => Status::ArchMismatch,
            Error::MissingTool(_) | Error::ToolFailed { .. } | Error::Io(_) => Status::LinkFailed,
        })
    }
}
