//! The little that a linker needs from LLVM bitcode. Only `references` reads function bodies.
//!
//! ```text
//! "BC" C0 DE
//! identification   the producer, "LLVM22.1.8"
//! module           triple, section names, a record per global, constants, summary
//! symbol table     a blob of 32-bit words: a header, then 24 bytes per symbol
//! string table     a blob with the names
//! ```
//!
//! The numbers of blocks and records are those of LLVM's `LLVMBitCodes.h`.

mod constants;
mod global;
mod instructions;
mod metadata;
mod offload_data;
mod outline;
mod references;
mod slice;
mod stream;
mod symbol_table;
mod types;
mod writer;

pub use global::{Global, GlobalKind, Linkage, Visibility};
pub use offload_data::OffloadData;
pub use outline::Outline;
pub use references::{Definition, Reference, References};
pub use slice::{Form, Slice};

use super::symbol::Symbol;
use super::{Cursor, Result, c_string, major_version, malformed, skip_padding, slice};
use bstr::ByteSlice;
use stream::{Block, BlockInfo, BlockItem, Record, metadata_strings};

pub const MAGIC: &[u8] = b"BC\xC0\xDE";

/// The IDs of blocks.
mod block {
    pub const MODULE: u64 = 8;
    pub const ATTRIBUTE_LISTS: u64 = 9;
    pub const ATTRIBUTE_GROUPS: u64 = 10;
    pub const CONSTANTS: u64 = 11;
    pub const FUNCTION: u64 = 12;
    pub const IDENTIFICATION: u64 = 13;
    pub const FUNCTION_OFFSETS: u64 = 14;
    pub const METADATA: u64 = 15;
    pub const TYPES: u64 = 17;
    pub const THIN_SUMMARY: u64 = 20;
    pub const STRING_TABLE: u64 = 23;
    pub const FULL_SUMMARY: u64 = 24;
    pub const SYMBOL_TABLE: u64 = 25;
}

/// The codes of a module's records.
mod module_code {
    pub const VERSION: u64 = 1;
    pub const TRIPLE: u64 = 2;
    pub const ASSEMBLY: u64 = 4;
    pub const SECTION_NAME: u64 = 5;
    pub const VARIABLE: u64 = 7;
    pub const FUNCTION: u64 = 8;
    pub const FUNCTION_OFFSETS_POSITION: u64 = 13;
    pub const ALIAS: u64 = 14;
    pub const IFUNC: u64 = 15;
    pub const HASH: u64 = 17;
}

/// The positions of the fields in a global's record.
mod field {
    pub const NAME_OFFSET: usize = 0;
    pub const NAME_SIZE: usize = 1;
    pub const TYPE: usize = 2;
    pub const LINKAGE: usize = 5;

    pub const FUNCTION_CALLING_CONVENTION: usize = 3;
    pub const FUNCTION_IS_DECLARATION: usize = 4;
    pub const FUNCTION_ATTRIBUTES: usize = 6;
    pub const FUNCTION_VISIBILITY: usize = 9;
    pub const FUNCTION_UNNAMED_ADDRESS: usize = 11;
    pub const FUNCTION_PROLOGUE: usize = 12;
    pub const FUNCTION_COMDAT: usize = 14;
    pub const FUNCTION_PREFIX: usize = 15;
    pub const FUNCTION_PERSONALITY: usize = 16;
    pub const FUNCTION_ADDRESS_SPACE: usize = 18;

    /// Bit 0 says that it is constant, and the bits from 2 are the address space.
    pub const VARIABLE_FLAGS: usize = 3;
    pub const VARIABLE_INITIALIZER: usize = 4;
    pub const VARIABLE_ALIGNMENT: usize = 6;
    pub const VARIABLE_SECTION: usize = 7;
    pub const VARIABLE_VISIBILITY: usize = 8;
    pub const VARIABLE_UNNAMED_ADDRESS: usize = 10;
    pub const VARIABLE_IS_EXTERNALLY_INITIALIZED: usize = 11;
    pub const VARIABLE_COMDAT: usize = 13;
    pub const VARIABLE_IS_DSO_LOCAL: usize = 15;

    pub const ALIAS_ADDRESS_SPACE: usize = 3;
    pub const ALIAS_TARGET: usize = 4;
    pub const ALIAS_VISIBILITY: usize = 6;
    pub const ALIAS_UNNAMED_ADDRESS: usize = 9;
}

/// The code of the record that a metadata block starts with.
const METADATA_STRINGS: u64 = 35;
/// The code of the record that gives a list of metadata its name.
const METADATA_NAME: u64 = 4;

/// The code of a compile unit's record, and the position of its `emissionKind`.
const METADATA_COMPILE_UNIT: u64 = 20;
const EMISSION_KIND: usize = 8;
/// `FullDebug` and `LineTablesOnly`. The other kinds make no DWARF sections.
const KINDS_WITH_DWARF: [u64; 2] = [1, 2];

/// The calling conventions of PTX, SPIR and AMDGPU kernels.
const KERNEL_CONVENTIONS: [u64; 3] = [71, 76, 91];

/// What the name of the variable that identifies a HIP source file starts with.
pub const HIP_UNIT_PREFIX: &[u8] = b"__hip_cuid_";

/// The top level of a bitcode file.
#[derive(Default)]
pub struct Bitcode<'a> {
    pub producer: Option<u32>,
    /// Split ThinLTO objects have two.
    modules: Vec<Block<'a>>,
    symbol_table: Option<&'a [u8]>,
    strings: &'a [u8],
}

/// What device bitcode says about itself.
#[derive(Default)]
pub struct DeviceModule<'a> {
    pub triple: String,
    pub processor: String,
    pub kernels: Vec<&'a [u8]>,
    /// The variables that it defines, and that the host may write.
    pub variables: Vec<&'a [u8]>,
    pub is_thin: bool,
    /// Some function is for AMD wavefronts of 64 lanes.
    pub is_wave64: bool,
    /// The PTX version that its functions were compiled for, such as 88.
    pub ptx_version: Option<u32>,
    /// The hash by which clang tells one HIP source file from another; empty if there is none.
    pub hip_unit_id: &'a [u8],
}

impl<'a> Bitcode<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let Some(stream) = bytes.strip_prefix(MAGIC) else { malformed!("this is not bitcode") };
        let mut top = Block::top(stream);
        let info = &mut BlockInfo::default();

        let mut file = Self::default();
        while let Some(BlockItem::Block(block)) = top.next(info)? {
            match block.id {
                block::IDENTIFICATION => {
                    let text = first_record(block, info)?.text();
                    file.producer = text.strip_prefix(b"LLVM").and_then(major_version);
                }
                block::SYMBOL_TABLE => {
                    file.symbol_table = Some(first_record(block, info)?.tail.aligned());
                }
                block::STRING_TABLE => file.strings = first_record(block, info)?.tail.aligned(),
                block::MODULE => file.modules.push(block),
                _ => {}
            }
        }

        if file.modules.is_empty() {
            malformed!("the bitcode holds no module");
        }
        Ok(file)
    }

    /// The global symbols as a linker sees them; `None` if the file has no table of them.
    pub fn symbols(&self) -> Result<Option<Vec<Symbol<'a>>>> {
        let Some(table) = self.symbol_table else { return Ok(None) };
        symbol_table::parse(table, self.strings).map(Some)
    }

    /// Whether the file names libraries for lld to link, as `#pragma comment(lib)` does.
    pub fn has_dependent_libraries(&self) -> Result<bool> {
        self.symbol_table.map_or(Ok(false), symbol_table::has_dependent_libraries)
    }

    pub fn device_module(self) -> Result<DeviceModule<'a>> {
        let mut found = DeviceModule::default();
        for module in self.modules {
            found.read_module(module, self.strings)?;
        }
        Ok(found)
    }

    /// Whether a module has a list of metadata called `name`.
    pub fn has_named_metadata(self, name: &str) -> Result<bool> {
        for mut module in self.modules {
            let info = &mut BlockInfo::default();
            while let Some(item) = module.next(info)? {
                let BlockItem::Block(mut block) = item else { continue };
                while block.id == block::METADATA
                    && let Some(record) = block.next_record(info)?
                {
                    if record.code == METADATA_NAME && record.text() == name.as_bytes() {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// The images and entries that host bitcode holds as initialised variables.
    /// `image_sections` names the sections whose contents count as images.
    pub fn offload_data(self, image_sections: &[&str]) -> Result<OffloadData> {
        let mut found = OffloadData::default();
        for module in self.modules {
            found.read_module(module, self.strings, image_sections)?;
        }
        Ok(found)
    }
}

impl<'a> DeviceModule<'a> {
    fn read_module(&mut self, mut module: Block<'a>, strings: &'a [u8]) -> Result<()> {
        let info = &mut BlockInfo::default();
        while let Some(item) = module.next(info)? {
            match item {
                BlockItem::Record(record) if record.code == module_code::TRIPLE => {
                    self.triple = record.text().to_str_lossy().into();
                }
                BlockItem::Record(record) if defines_kernel(&record) => {
                    self.kernels.push(global_name(&record, strings)?);
                }
                BlockItem::Record(record) if record.code == module_code::VARIABLE => {
                    let name = global_name(&record, strings)?;
                    if let Some(id) = name.strip_prefix(HIP_UNIT_PREFIX) {
                        self.hip_unit_id = id;
                    } else if defines_host_writable_variable(&record) {
                        self.variables.push(name);
                    }
                }
                BlockItem::Block(mut block) if block.id == block::ATTRIBUTE_GROUPS => {
                    while let Some(group) = block.next_record(info)? {
                        self.read_attributes(&group.text());
                    }
                }
                BlockItem::Block(block) if block.id == block::THIN_SUMMARY => self.is_thin = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// A group holds each string attribute as a key and a value, both with a final NUL.
    fn read_attributes(&mut self, group: &[u8]) {
        self.is_wave64 |= group.contains_str("+wavefrontsize64");
        if let Some((_, version)) = group.split_once_str("+ptx") {
            self.ptx_version = self.ptx_version.max(major_version(version));
        }
        if let Some((_, value)) = group.split_once_str("target-cpu\0")
            && let Some(processor) = c_string(value)
        {
            self.processor = processor.to_str_lossy().into();
        }
    }
}

/// The bitcode files that a linker has joined end to end in one section.
pub fn split_files(section: &[u8]) -> Result<Vec<&[u8]>> {
    let mut files = Vec::new();
    let mut rest = skip_padding(section);
    while !rest.is_empty() {
        let (file, after) = rest.split_at(first_file_size(rest)?);
        files.push(file);
        rest = skip_padding(after);
    }
    Ok(files)
}

/// No field gives a file's size, but each outermost block gives its own, after one word of header.
fn first_file_size(bytes: &[u8]) -> Result<usize> {
    let Some(stream) = bytes.strip_prefix(MAGIC) else { malformed!("this is not bitcode") };
    let mut blocks = Cursor::new(stream, "the bitcode");
    while blocks.rest.first().is_some_and(|&byte| stream::starts_outermost_block(byte)) {
        let _header = blocks.u32()?;
        let word_count = blocks.u32()?;
        blocks.take(u64::from(word_count) * 4)?;
    }
    Ok(bytes.len() - blocks.rest.len())
}

fn defines_host_writable_variable(variable: &Record) -> bool {
    variable.field(field::VARIABLE_INITIALIZER) != 0
        && variable.field(field::VARIABLE_IS_EXTERNALLY_INITIALIZED) != 0
}

fn defines_kernel(record: &Record) -> bool {
    record.code == module_code::FUNCTION
        && record.field(field::FUNCTION_IS_DECLARATION) == 0
        && KERNEL_CONVENTIONS.contains(&record.field(field::FUNCTION_CALLING_CONVENTION))
}

fn global_name<'a>(global: &Record, strings: &'a [u8]) -> Result<&'a [u8]> {
    let offset = global.field(field::NAME_OFFSET);
    slice(strings, offset, global.field(field::NAME_SIZE), "a symbol's name")
}

/// The first record of `block`, or an empty one.
fn first_record<'a>(mut block: Block<'a>, info: &mut BlockInfo) -> Result<Record<'a>> {
    Ok(block.next_record(info)?.unwrap_or_default())
}

/// A copy in which the module flags of a compile for full LTO have names that mean nothing.
/// `opt --thinlto-bc` aborts on one of them, and the other would keep the module out of ThinLTO.
pub fn without_lto_flags(bytes: &[u8]) -> Result<Vec<u8>> {
    const FLAGS: [&[u8]; 2] = [b"EnableSplitLTOUnit", b"ThinLTO"];

    let mut copy = bytes.to_vec();
    for module in Bitcode::parse(bytes)?.modules {
        for string in module_metadata_strings(module)? {
            if FLAGS.contains(&string)
                && let Some(offset) = bytes.element_offset(&string[0])
            {
                copy[offset].make_ascii_lowercase();
            }
        }
    }
    Ok(copy)
}

/// Whether the code generator will write DWARF sections for any compile unit of the file.
pub fn has_debug_info(bytes: &[u8]) -> Result<bool> {
    for mut module in Bitcode::parse(bytes)?.modules {
        let info = &mut BlockInfo::default();
        while let Some(item) = module.next(info)? {
            if let BlockItem::Block(block) = item
                && block.id == block::METADATA
                && has_unit_with_dwarf(block, info)?
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn has_unit_with_dwarf(mut metadata: Block, info: &mut BlockInfo) -> Result<bool> {
    while let Some(record) = metadata.next_record(info)? {
        if record.code == METADATA_COMPILE_UNIT
            && KINDS_WITH_DWARF.contains(&record.field(EMISSION_KIND))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn module_metadata_strings(mut module: Block<'_>) -> Result<Vec<&[u8]>> {
    let info = &mut BlockInfo::default();
    let mut strings = Vec::new();
    while let Some(item) = module.next(info)? {
        if let BlockItem::Block(block) = item
            && block.id == block::METADATA
        {
            let record = first_record(block, info)?;
            if record.code == METADATA_STRINGS {
                strings.extend(metadata_strings(&record)?);
            }
        }
    }
    Ok(strings)
}
