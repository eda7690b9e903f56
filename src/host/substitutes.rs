//! What the host linker gets in place of the files that it could not read, and of the symbols
//! that it would not find.
//!
//! An offload binary that is a file of its own has no host code, and is left out. Of a bundle the
//! linker gets the host code, and of an archive with bundles a copy that has their host code.

use crate::format::Magic;
use crate::format::archive::NewMember;
use crate::inputs::{Inputs, Object, SymbolAlias};
use crate::sys::joined;
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Substitutes<'a> {
    /// By the name on the command line. `None` leaves the file out.
    files: HashMap<&'a OsStr, Option<PathBuf>>,
    /// These must come before the line's own, so that `-l` finds our copy of an archive first.
    pub options: Vec<OsString>,
}

impl<'a> Substitutes<'a> {
    pub fn write(inputs: &'a Inputs, scratch: &Scratch) -> Result<Self> {
        let mut substitutes = Self::default();

        for object in inputs.objects.iter().filter(|object| object.member.is_none()) {
            if object.magic == Magic::OffloadBinary {
                substitutes.files.insert(object.file.as_os_str(), None);
            } else if let Some(host_code) = &object.unbundled {
                substitutes.add(&object.file, &host_code.clone().into(), scratch)?;
            }
        }

        for library in &inputs.libraries {
            let members = &inputs.objects[library.objects.clone()];
            if members.iter().any(|member| member.unbundled.is_some()) {
                let directory = substitutes.add(&library.path, &archive_of(members)?, scratch)?;
                if library.was_searched {
                    substitutes.options.push(joined("-L", directory));
                }
            }
        }

        for SymbolAlias { name, aliasee, .. } in &inputs.aliases {
            substitutes.options.push(format!("--defsym={name}={aliasee}").into());
        }
        Ok(substitutes)
    }

    /// What becomes of one argument of the line.
    pub fn apply<'s>(&'s self, arg: &'s OsStr) -> Option<&'s OsStr> {
        match self.files.get(arg) {
            Some(substitute) => substitute.as_deref().map(Path::as_os_str),
            None => Some(arg),
        }
    }

    /// Returns the substitute's directory. It has one of its own so that it can keep the file's
    /// name, which counts for `-l`, for `--exclude-libs` and in the linker's messages.
    fn add(&mut self, original: &'a Path, contents: &Rope, scratch: &Scratch) -> Result<PathBuf> {
        let directory = scratch.numbered("host");
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;

        let path = directory.join(original.file_name().unwrap_or_default());
        contents.save(&path)?;
        self.files.insert(original.as_os_str(), Some(path));
        Ok(directory)
    }
}

/// The archive gets a new index, since `ar` found no symbols in the bundles.
fn archive_of(objects: &[Object]) -> Result<Rope> {
    let mut members = Vec::new();
    let mut contents = Vec::new();
    for object in objects.iter().filter(|object| !object.is_hidden_from_host) {
        let bytes = object.blob()?;
        let definitions = object.symbols()?.into_iter().filter(|symbol| symbol.binding.defines());
        members.push(NewMember {
            name: object.member.as_ref().map_or(&[], |name| name),
            size: bytes.len() as u64,
            symbols: definitions.map(|symbol| symbol.name).collect(),
        });
        contents.push(Rope::from(bytes));
    }
    Ok(Rope::archive(&members, contents.into_iter())?)
}
