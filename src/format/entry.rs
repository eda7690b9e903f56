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
//! The source is `EntryTy` in LLVM's `Frontend/Offloading/Utility.h`.

use crate::target::{LlvmVersion, OffloadKind};

const SYMBOL_PREFIX: &[u8] = b".offloading.entry.";
const SHARED_SECTION: &str = "llvm_offload_entries";

/// How many low bits of a CUDA or HIP variable's flags hold its kind.
pub const VARIABLE_KIND_BITS: u8 = 3;

// The kinds of variable.
pub const GLOBAL: u8 = 0;
pub const MANAGED: u8 = 1;
pub const SURFACE: u8 = 2;
pub const TEXTURE: u8 = 3;

// The positions of the other flags.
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
    const fn new(offset: u8, size: u8) -> Self {
        Self { offset, size }
    }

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

// These fields of a versioned entry precede its first pointer, so they lie alike on every host.
const VERSION_FIELD: EntryField = EntryField::new(8, 2);
const KIND_FIELD: EntryField = EntryField::new(10, 2);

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
    pub fn new(llvm_version: LlvmVersion, pointer_size: u8) -> Self {
        if !llvm_version.has_versioned_entries() {
            return Self::unversioned(pointer_size);
        }

        let mut layout = Self::versioned(pointer_size);
        // In the shared section each entry is aligned to 8, which leaves gaps on 32-bit hosts.
        if llvm_version.shares_entry_section() {
            layout.stride = layout.stride.next_multiple_of(8);
        }
        layout
    }

    fn unversioned(pointer_size: u8) -> Self {
        let mut fields = FieldPlacer { end: 0 };
        Self {
            address: fields.place(pointer_size),
            name: fields.place(pointer_size),
            size: fields.place(pointer_size),
            flags: fields.place(4),
            data: fields.place(4),
            kind: None,
            auxiliary: None,
            stride: fields.end,
        }
    }

    fn versioned(pointer_size: u8) -> Self {
        let mut fields = FieldPlacer { end: KIND_FIELD.offset };
        Self {
            kind: Some(fields.place(KIND_FIELD.size)),
            flags: fields.place(4),
            address: fields.place(pointer_size),
            name: fields.place(pointer_size),
            size: fields.place(8),
            data: fields.place(8),
            auxiliary: Some(fields.place(pointer_size)),
            stride: fields.end,
        }
    }
}

/// Places fields one after another.
struct FieldPlacer {
    end: u8,
}

impl FieldPlacer {
    fn place(&mut self, size: u8) -> EntryField {
        let field = EntryField::new(self.end, size);
        self.end += size;
        field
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

/// The integers of an entry that tell what it is for.
struct EntryValues {
    /// Only a versioned entry has one.
    kind: Option<u64>,
    flags: u64,
    size: u64,
}

impl OffloadEntry {
    /// Reads the entry that `bytes` starts with.
    pub fn parse(
        symbol: &[u8],
        table: EntryTable,
        bytes: &[u8],
        pointer_size: u8,
        is_little_endian: bool,
    ) -> Option<Self> {
        // An old entry has its name's address here, or on a 32-bit host its size. A size of 1
        // looks like version 1, but leaves a zero where the kind would be.
        let version = VERSION_FIELD.read(bytes, is_little_endian)?;
        let kind = KIND_FIELD.read(bytes, is_little_endian)?;
        let is_versioned = version == 1 && (pointer_size == 8 || kind != 0);

        let layout = EntryLayout::new(earliest_version(table, is_versioned), pointer_size);
        let values = EntryValues {
            kind: layout.kind.and(Some(kind)),
            flags: layout.flags.read(bytes, is_little_endian)?,
            size: layout.size.read(bytes, is_little_endian)?,
        };
        Some(Self::new(symbol, table, values))
    }

    /// Makes an entry from its fields' values, as bitcode lists them.
    pub fn from_values(symbol: &[u8], table: EntryTable, values: &[u64]) -> Option<Self> {
        let values = match *values {
            [_address, _name, size, flags, _data] => EntryValues { kind: None, flags, size },
            [_reserved, _version, kind, flags, _address, _name, size, ..] => {
                EntryValues { kind: Some(kind), flags, size }
            }
            _ => return None,
        };
        Some(Self::new(symbol, table, values))
    }

    fn new(symbol: &[u8], table: EntryTable, values: EntryValues) -> Self {
        let kind = match table {
            EntryTable::Own(kind) => Some(kind),
            EntryTable::Shared => {
                values.kind.and_then(|kind| OffloadKind::from_number(kind as u16))
            }
        };
        Self {
            name: symbol.strip_prefix(SYMBOL_PREFIX).unwrap_or_default().into(),
            kind,
            llvm_version: earliest_version(table, values.kind.is_some()),
            size: values.size,
            flags: values.flags as u32,
        }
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
        let is_cuda_or_hip = matches!(self.kind, Some(OffloadKind::Cuda | OffloadKind::Hip));
        let variable_kind = self.flags & ((1 << VARIABLE_KIND_BITS) - 1);
        is_cuda_or_hip && self.size != 0 && variable_kind == u32::from(MANAGED)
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

/// The first LLVM that writes such entries.
fn earliest_version(table: EntryTable, is_versioned: bool) -> LlvmVersion {
    match table {
        EntryTable::Shared => LlvmVersion(21),
        EntryTable::Own(_) if is_versioned => LlvmVersion(20),
        EntryTable::Own(_) => LlvmVersion(19),
    }
}
