//! The metadata of an AMD code object: a note of owner `AMDGPU` and type 32 in MessagePack.
//!
//! ```text
//! amdhsa.target    "amdgcn-amd-amdhsa--gfx90a:xnack+", from code object version 4
//! amdhsa.kernels   a map per kernel: .name, .sgpr_count, .vgpr_count, ...
//! amdhsa.printf    the format strings of buffered `printf`
//! ```
//!
//! The source is "Code Object Metadata" in LLVM's `AMDGPUUsage.rst`.

use super::Result;
use super::message_pack::{self, get, number, text};
use bstr::ByteSlice;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, elf};
use rmpv::ValueRef;

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";
pub const SPIRV_TRIPLE: &str = "spirv64-amd-amdhsa";
pub const SPIRV_ARCH: &str = crate::target::loading::AMD_SPIRV_ARCH;

const NOTE_OWNER: &[u8] = b"AMDGPU";
const NT_AMDGPU_METADATA: elf::NoteType = elf::NoteType(32);

#[derive(Default)]
pub struct Metadata {
    /// Such as `gfx90a:xnack+`; `None` in old code objects.
    pub target_id: Option<String>,
    pub kernels: Vec<KernelMetadata>,
}

pub struct KernelMetadata {
    pub name: String,
    /// The counts of scalar, vector and accumulation registers.
    pub sgprs: u64,
    pub vgprs: u64,
    pub agprs: u64,
    /// The bytes of local memory per work-group.
    pub lds: u64,
    /// The bytes of private memory per work-item.
    pub scratch: u64,
}

/// How many notes have the format strings of `printf`. This decodes none of them.
pub fn count_printf_notes(bytes: &[u8]) -> Result<usize> {
    Ok(metadata_notes(bytes)?.iter().filter(|note| note.contains_str("amdhsa.printf")).count())
}

/// Each LTO partition leaves a note of its own.
fn metadata_notes(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    let header = elf::FileHeader64::<Endianness>::parse(bytes)?;
    let endian = header.endian()?;

    let mut found = Vec::new();
    for section in header.section_headers(endian, bytes)? {
        let Some(mut notes) = section.notes(endian, bytes)? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == NOTE_OWNER && note.n_type(endian) == NT_AMDGPU_METADATA {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

impl Metadata {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut metadata = Self::default();
        for note in metadata_notes(bytes)? {
            metadata.add_note(note)?;
        }
        Ok(metadata)
    }

    fn add_note(&mut self, note: &[u8]) -> Result<()> {
        let root = message_pack::parse(note, "the code object's metadata")?;

        if let Some(target) = text(&root, "amdhsa.target")
            && let Some((_triple, number)) = target.split_once("-gfx")
        {
            self.target_id = Some(format!("gfx{number}"));
        }

        if let Some(ValueRef::Array(kernels)) = get(&root, "amdhsa.kernels") {
            self.kernels.extend(kernels.iter().map(KernelMetadata::new));
        }
        Ok(())
    }
}

impl KernelMetadata {
    fn new(map: &ValueRef) -> Self {
        Self {
            name: text(map, ".name").unwrap_or_default().into(),
            sgprs: number(map, ".sgpr_count"),
            vgprs: number(map, ".vgpr_count"),
            agprs: number(map, ".agpr_count"),
            lds: number(map, ".group_segment_fixed_size"),
            scratch: number(map, ".private_segment_fixed_size"),
        }
    }
}
