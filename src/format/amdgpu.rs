//! The metadata of an AMD code object: a note of owner `AMDGPU` and type 32 in MessagePack.
//!
//! ```text
//! amdhsa.target    "amdgcn-amd-amdhsa--gfx90a:xnack+", from code object version 4
//! amdhsa.kernels   a map per kernel: .name, .sgpr_count, .vgpr_count, ...
//! ```

use super::{Error, Result};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, elf};
use rmpv::ValueRef;

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";
pub const SPIRV_TRIPLE: &str = "spirv64-amd-amdhsa";
pub const SPIRV_ARCH: &str = "amdgcnspirv";

const METADATA_NOTE: elf::NoteType = elf::NoteType(32);
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Metadata {
    /// Such as `gfx90a:xnack+`; `None` in old code objects.
    pub target_id: Option<String>,
    pub kernels: Vec<KernelMetadata>,
}

pub struct KernelMetadata {
    pub name: String,
    pub sgprs: u64,
    pub vgprs: u64,
    pub agprs: u64,
    pub lds: u64,
    pub scratch: u64,
}

impl Metadata {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let header = elf::FileHeader64::<Endianness>::parse(bytes)?;
        let endian = header.endian()?;
        let mut metadata = Self::default();
        for section in header.section_headers(endian, bytes)? {
            let Some(mut notes) = section.notes(endian, bytes)? else { continue };
            // Each LTO partition leaves a note of its own.
            while let Some(note) = notes.next()? {
                if note.name() == b"AMDGPU" && note.n_type(endian) == METADATA_NOTE {
                    metadata.add(note.desc())?;
                }
            }
        }
        Ok(metadata)
    }

    fn add(&mut self, mut note: &[u8]) -> Result<()> {
        let root = rmpv::decode::read_value_ref_with_max_depth(&mut note, MAX_DEPTH)
            .map_err(|error| Error(format!("the code object's metadata is damaged: {error}")))?;
        if let Some((_, id)) = text(&root, "amdhsa.target").and_then(|text| text.split_once("-gfx"))
        {
            self.target_id = Some(format!("gfx{id}"));
        }
        for kernel in
            get(&root, "amdhsa.kernels").and_then(ValueRef::as_array).into_iter().flatten()
        {
            let number = |key| get(kernel, key).and_then(ValueRef::as_u64).unwrap_or(0);
            self.kernels.push(KernelMetadata {
                name: text(kernel, ".name").unwrap_or_default().into(),
                sgprs: number(".sgpr_count"),
                vgprs: number(".vgpr_count"),
                agprs: number(".agpr_count"),
                lds: number(".group_segment_fixed_size"),
                scratch: number(".private_segment_fixed_size"),
            });
        }
        Ok(())
    }
}

fn get<'v, 'a>(map: &'v ValueRef<'a>, key: &str) -> Option<&'v ValueRef<'a>> {
    let ValueRef::Map(pairs) = map else { return None };
    pairs.iter().find(|(name, _)| *name == ValueRef::from(key)).map(|(_, value)| value)
}

fn text<'v>(map: &'v ValueRef, key: &str) -> Option<&'v str> {
    let ValueRef::String(text) = get(map, key)? else { return None };
    text.as_str()
}
