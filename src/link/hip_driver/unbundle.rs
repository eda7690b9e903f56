//! Splits an object into its host code and its code for each GPU, as `clang-offload-bundler` does.
//! That tool loads all of LLVM and then starts `llvm-objcopy`, which would be most of a cached link.

use crate::args::BundlerArgs;
use crate::format::bundle::{self, DeviceId};
use crate::format::elf_edit::Editor;
use crate::sys::blob::Blob;
use crate::sys::rope::Rope;
use anyhow::Result;
use bstr::ByteSlice;
use std::path::PathBuf;

/// What the host's section holds when the host code is the object itself.
const HOST_PLACEHOLDER: &[u8] = b"\0";

struct DeviceSection {
    id: String,
    contents: Blob,
}

/// The contents of each output, or `None` if the case is not a plain one.
pub fn split_object(bundler: &BundlerArgs) -> Option<Vec<Rope>> {
    let [input] = &bundler.inputs[..] else { return None };
    let is_plain = bundler.allows_missing && !bundler.is_for_archive && !bundler.has_other_options;
    if !is_plain || bundler.ids.len() != bundler.outputs.len() || !input.is_file() {
        return None;
    }

    let file = Blob::open(input).ok()?;
    let mut editor = Editor::parse(&file).ok()?;
    let mut device_sections = Vec::new();
    for section in &mut editor.sections {
        let Some(id) = section.name.strip_prefix(bundle::MAGIC) else { continue };
        let id = id.to_str().ok()?.to_owned();
        if bundle::parse_id(&id).is_some() {
            device_sections.push(DeviceSection { id, contents: file.share(&section.data) });
        } else if *section.data != *HOST_PLACEHOLDER {
            return None;
        }
        section.discard();
    }

    let host_code = if device_sections.is_empty() {
        Rope::from(file.clone())
    } else {
        Rope::from_pieces(editor.finish(), |bytes| file.share(bytes))
    };

    let mut parts = Vec::new();
    for id in &bundler.ids {
        parts.push(match bundle::parse_id(id) {
            Some(wanted) => code_for(&wanted, &device_sections)?.into(),
            None => host_code.clone(),
        });
    }
    Some(parts)
}

pub fn write(parts: &[Rope], outputs: &[PathBuf]) -> Result<()> {
    for (part, output) in parts.iter().zip(outputs) {
        part.save(output)?;
    }
    Ok(())
}

/// The code is empty if the object has nothing for that GPU. Whether code for a similar target will
/// do depends on the bundler's version, so then there is no answer.
fn code_for(wanted: &DeviceId, sections: &[DeviceSection]) -> Option<Blob> {
    let mut code = Blob::default();
    for section in sections {
        let built = bundle::parse_id(&section.id)?;
        if built.language == wanted.language && built.target == wanted.target && code.is_empty() {
            code = section.contents.clone();
        } else if built.target.arch.may_run_on(&wanted.target.arch) {
            return None;
        }
    }
    Some(code)
}
