//! Keeps large images from lying between code and data, where they would soon overflow the 32-bit
//! distances of the small code model.

use crate::args::{CommandLine, Syntax};
use crate::format::{bundle, nvidia, offload};
use crate::inputs::Inputs;
use crate::package::Package;
use crate::sys::rope::Rope;
use crate::sys::scratch::Scratch;
use crate::toolchain::{Flavor, Linker};
use anyhow::Result;
use std::path::PathBuf;

/// Images of this total size count as large.
const LARGE: u64 = 256 << 20;

/// Whether the images' sections may have `SHF_X86_64_LARGE`, by which lld moves them away.
///
/// gold crashes on a read-only section with that flag, so we must know that the linker is another.
/// Only for large images is that worth asking the linker, or assuming of the link after a `-r`.
pub fn may_use_large_flag(packages: &[Package], line: &CommandLine, linker: &Linker) -> bool {
    if total_size(packages) >= LARGE {
        return line.relocatable || linker.flavor() != Some(Flavor::Gold);
    }
    !line.relocatable && linker.flavor_by_name() == Some(Flavor::Lld)
}

/// Whether the link needs a script that puts the images after `.bss`. GNU ld ignores the flag, and
/// the fat binaries of finished objects lack it. mold puts them first unasked.
pub fn need_script(
    packages: &[Package],
    inputs: &Inputs,
    line: &CommandLine,
    linker: &Linker,
) -> bool {
    let uses_default_layout = line.syntax == Syntax::Gnu && !line.relocatable && !line.has_script();
    if !uses_default_layout || total_size(packages).saturating_add(inputs.fat_binaries_size) < LARGE
    {
        return false;
    }

    match linker.flavor() {
        Some(Flavor::Bfd) => true,
        Some(Flavor::Lld) => inputs.fat_binaries_size > 0,
        _ => false,
    }
}

pub fn write_script(linker: &Linker, scratch: &Scratch) -> Result<PathBuf> {
    let mut script = String::from("SECTIONS {\n");
    if linker.flavor() == Some(Flavor::Bfd) {
        // Skipping a page starts a new segment, which can be read-only.
        script += "  . = ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE);\n";
    }
    for section in [offload::SECTION, bundle::SECTION, nvidia::SECTION] {
        script += &format!("  {section} : {{ *({section}) }}\n");
    }
    script += "} INSERT AFTER .bss;\n";

    let path = scratch.file("large.ld");
    Rope::from(script.into_bytes()).save(&path)?;
    Ok(path)
}

fn total_size(packages: &[Package]) -> u64 {
    packages.iter().map(|package| package.contents.len()).sum()
}
