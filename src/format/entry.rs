//! Offload entries: the compiler's record of each kernel and variable, which the registration
//! code walks at start-up. `P` is the size of a pointer.
//!
//! ```text
//! LLVM 19          P address, P name, P size, u32 flags, u32 data
//! LLVM 20 to 23    u64 0, u16 version, u16 kind, u32 flags, P address, P name,
//!                  u64 size, u64 data, P auxiliary address
//! ```
//!
//! Up to LLVM 20 each language has a section of its own; from 21 they share one.

use crate::target::{LlvmVersion, OffloadKind};

const SYMBOL_PREFIX: &[u8] = b".offloading.entry.";
const SHARED_SECTION: &str = "llvm_offload_entries";

/// The low bits of a CUDA or HIP variable's flags.
pub const VARIABLE_KIND_BITS: u8 = 3;
pub const GLOBAL: u8 = 0;
pub const MANAGED: u8 = 1;
pub const SURFACE: u8 = 2;
pub const TEXTURE: u8 = 3;
/// The positions of the other bits.
pub const EXTERN_BIT: u8 = 3;
pub const CONSTANT_BIT: u8 = 4;
pub const NORMALIZED_BIT: u8 = 5;

/// Which section entries are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryTable {
    Shared,
    Own(OffloadKind),
}

impl EntryTable {
    pub const ALL: [Self; 4] = [
        Self::Shared,
        Self::Own(OffloadKind::OpenMp),
        Self::Own(OffloadKind::Cuda),
        Self::Own(OffloadKind::Hip),
    ];

    pub fn new(kind: OffloadKind, llvm_version: LlvmVersion) -> Self {
        if llvm_version.shares_entry_section() { Self::Shared } else { Self::Own(kind) }
    }

    pub fn section(self) -> &'static str {
        match self {
            Self::Shared | Self::Own(OffloadKind::Sycl) => SHARED_SECTION,
            Self::Own(OffloadKind::OpenMp) => "omp_offloading_entries",
            Self::Own(OffloadKind::Cuda) => "cuda_offloading_entries",
            Self::Own(OffloadKind::Hip) => "hip_offloading_entries",
        }
    }

    pub fn for_section(name: &[u8]) -> Option<Self> {
        // COFF orders the pieces of a section by what follows the dollar sign.
        let name = name.strip_suffix(b"$OE").unwrap_or(name);
        Self::ALL.into_iter().find(|table| table.section().as_bytes() == name)
    }
}

/// An integer or pointer within an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryField {
    pub offset: u8,
    pub size: u8,
}

impl EntryField {
    /// The field's value in the entry that `bytes` starts with.
    pub fn read(self, bytes: &[u8], is_little_endian: bool) -> Option<u64> {
        let size = usize::from(self.size);
        let bytes = bytes.get(usize::from(self.offset)..)?.get(..size)?;

        let mut widened = [0; 8];
        widened[..size].copy_from_slice(bytes);
        if !is_little_endian {
            widened[..size].reverse();
        }
        Some(u64::from_le_bytes(widened))
    }
}

pub struct EntryLayout {
    /// The distance between two entries.
    pub stride: u8,
    pub flags: EntryField,
    pub address: EntryField,
    pub name: EntryField,
    pub size: EntryField,
    pub data: EntryField,
    pub kind: Option<EntryField>,
    pub auxiliary: Option<EntryField>,
}

impl EntryLayout {
    pub fn new(llvm_version: LlvmVersion, pointer: u8) -> Self {
        let field = |offset, size| EntryField { offset, size };
        if !llvm_version.has_versioned_entries() {
            return Self {
                stride: 3 * pointer + 8,
                address: field(0, pointer),
                name: field(pointer, pointer),
                size: field(2 * pointer, pointer),
                flags: field(3 * pointer, 4),
                data: field(3 * pointer + 4, 4),
                kind: None,
                auxiliary: None,
            };
        }
        let size = 32 + 3 * pointer;
        Self {
            stride: if llvm_version.shares_entry_section() {
                size.next_multiple_of(8)
            } else {
                size
            },
            kind: Some(field(10, 2)),
            flags: field(12, 4),
            address: field(16, pointer),
            name: field(16 + pointer, pointer),
            size: field(16 + 2 * pointer, 8),
            data: field(24 + 2 * pointer, 8),
            auxiliary: Some(field(32 + 2 * pointer, pointer)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffloadEntry {
    /// The symbol on the device; empty if the object was stripped of it.
    pub name: Box<[u8]>,
    pub kind: Option<OffloadKind>,
    /// The earliest LLVM version that writes such an entry.
    pub llvm_version: LlvmVersion,
    size: u64,
    flags: u32,
}

impl OffloadEntry {
    /// Reads the entry that `bytes` starts with.
    pub fn parse(
        symbol: &[u8],
        table: EntryTable,
        bytes: &[u8],
        pointer: u8,
        little_endian: bool,
    ) -> Option<Self> {
        let read = |field: EntryField| field.read(bytes, little_endian);
        // In the old layout these bytes are part of a pointer, or on 32-bit hosts the size.
        let is_versioned = read(EntryField { offset: 8, size: 2 })? == 1
            && (pointer == 8 || read(EntryField { offset: 10, size: 2 })? != 0);
        let llvm_version = llvm_version(table, is_versioned);
        let layout = EntryLayout::new(llvm_version, pointer);
        let kind = layout.kind.map_or(Some(0), read)?;
        Some(Self::new(
            symbol,
            table,
            llvm_version,
            [kind, read(layout.flags)?, read(layout.size)?],
        ))
    }

    /// Makes an entry from its fields' values, as bitcode lists them.
    pub fn from_values(symbol: &[u8], table: EntryTable, values: &[u64]) -> Option<Self> {
        let (is_versioned, fields) = match *values {
            [_, _, size, flags, _] => (false, [0, flags, size]),
            [_, _, kind, flags, _, _, size, ..] => (true, [kind, flags, size]),
            _ => return None,
        };
        Some(Self::new(symbol, table, llvm_version(table, is_versioned), fields))
    }

    fn new(symbol: &[u8], table: EntryTable, llvm_version: LlvmVersion, fields: [u64; 3]) -> Self {
        let [kind, flags, size] = fields;
        let kind = match table {
            EntryTable::Own(kind) => Some(kind),
            EntryTable::Shared => OffloadKind::from_number(kind as u16),
        };
        let name = symbol.strip_prefix(SYMBOL_PREFIX).unwrap_or_default().into();
        Self { name, kind, llvm_version, size, flags: flags as u32 }
    }

    pub fn is_kernel(&self) -> bool {
        // OpenMP also records its `requires` clauses as entries without a size.
        self.size == 0 && (self.kind != Some(OffloadKind::OpenMp) || self.flags == 0)
    }

    /// Whether this is a kernel or a variable, and we know its name.
    pub fn is_registered(&self) -> bool {
        !self.name.is_empty() && (self.size != 0 || self.flags == 0)
    }

    pub fn table(&self) -> Option<EntryTable> {
        Some(EntryTable::new(self.kind?, self.llvm_version))
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Some(OffloadKind::Cuda | OffloadKind::Hip))
            && self.size != 0
            && self.flags % (1 << VARIABLE_KIND_BITS) == u32::from(MANAGED)
    }
}

/// The symbol of the entry for the kernel or variable `name`.
pub fn symbol_for(name: &[u8]) -> Vec<u8> {
    [SYMBOL_PREFIX, name].concat()
}

/// The reverse of [`symbol_for`].
pub fn name_in_symbol(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(SYMBOL_PREFIX)
}

pub fn is_entry_symbol(name: &[u8]) -> bool {
    name.starts_with(SYMBOL_PREFIX)
}

fn llvm_version(table: EntryTable, is_versioned: bool) -> LlvmVersion {
    LlvmVersion(match (table, is_versioned) {
        (EntryTable::Shared, _) => 21,
        (EntryTable::Own(_), true) => 20,
        (EntryTable::Own(_), false) => 19,
    })
}
