//! The images of nvcc's modules. Each entry of a module's fatbinary is one image.
//!
//! The entries are compressed, and most are never linked: they are for other GPUs, or
//! `nvcc -dlink` has linked them already. So an entry is expanded only when someone asks.

use crate::container::UnlinkedModule;
use crate::format::nvidia::{self, EntryKind, FatbinEntry, cubin, ptx, ptx_symbols};
use crate::format::symbols::{self, Symbol};
use crate::sys::blob::Blob;
use anyhow::{Context, Result, anyhow};
use foldhash::HashSet;
use std::sync::OnceLock;

/// What an image has besides its bytes, if those are an entry of a fatbinary.
pub struct NvccEntry {
    pub kind: EntryKind,
    /// This is PTX for later GPUs, beside code for the GPUs that the user has named.
    pub is_spare_ptx: bool,
    pub host: HostRegisters,
    /// What is wrong with the fatbinary. That matters only if the module has to be linked.
    pub damage: Option<String>,
    /// The entry that shows this one's symbols. LTO IR cannot be read, but a twin of it may be.
    listing: Option<Listing>,
}

/// One entry of a module's fatbinary, as it is stored.
pub struct StoredEntry {
    pub arch: String,
    pub bytes: Blob,
    pub details: NvccEntry,
}

/// What the host code of an object tells the runtime of.
#[derive(Clone, Copy)]
pub struct HostRegisters {
    pub kernels: bool,
    pub variables: bool,
}

struct Listing {
    kind: EntryKind,
    entry: Blob,
    expanded: OnceLock<Result<Blob, String>>,
}

/// The entries of `module`. One that has no code still gets an entry, which fits no GPU, since its
/// host code needs its symbols defined all the same.
pub fn entries(module: &UnlinkedModule, host_symbols: &HashSet<&[u8]>) -> Vec<StoredEntry> {
    let host = HostRegisters::of(host_symbols);
    let (entries, damage) = match known_entries(module) {
        Ok(entries) => (entries, None),
        Err(error) => (Vec::new(), Some(format!("{error:#}"))),
    };
    if entries.is_empty() {
        let details = NvccEntry { damage, ..NvccEntry::new(EntryKind::Unknown, host) };
        return vec![StoredEntry { arch: String::new(), bytes: Blob::default(), details }];
    }

    let has_more_than_ptx = entries.iter().any(|entry| entry.kind != EntryKind::Ptx);
    let mut stored = Vec::new();
    for entry in &entries {
        let readable =
            if entry.kind == EntryKind::LtoIr { twin(entry, &entries) } else { Some(entry) };
        let details = NvccEntry {
            is_spare_ptx: entry.kind == EntryKind::Ptx && has_more_than_ptx,
            listing: readable.map(|readable| Listing::new(readable, module)),
            ..NvccEntry::new(entry.kind, host)
        };
        let bytes = module.share(entry.bytes);
        stored.push(StoredEntry { arch: entry.arch.clone(), bytes, details });
    }
    stored
}

fn known_entries(module: &UnlinkedModule) -> Result<Vec<FatbinEntry<'_>>> {
    let bytes = module.fatbinary.as_ref().context("no wrapper points at its fatbinary")?;
    let mut entries = nvidia::parse(bytes)?.entries;
    entries.retain(|entry| entry.kind != EntryKind::Unknown);
    Ok(entries)
}

/// A cubin or PTX that was compiled for the same architecture as `lto_ir`.
fn twin<'e>(lto_ir: &FatbinEntry, entries: &'e [FatbinEntry<'e>]) -> Option<&'e FatbinEntry<'e>> {
    entries.iter().find(|other| other.kind != EntryKind::LtoIr && other.arch == lto_ir.arch)
}

impl NvccEntry {
    fn new(kind: EntryKind, host: HostRegisters) -> Self {
        Self { kind, is_spare_ptx: false, host, damage: None, listing: None }
    }

    /// `None` for LTO IR that has no twin.
    pub fn symbols(&self) -> Result<Option<Vec<Symbol<'_>>>> {
        let Some(listing) = &self.listing else { return Ok(None) };
        if listing.kind == EntryKind::Ptx {
            return Ok(Some(ptx_symbols::read(listing.expanded()?)));
        }
        let symbols = symbols::read(listing.expanded()?)?;
        Ok(Some(symbols.context("the cubin is not an ELF file")?))
    }

    /// The kernels, static ones too, as far as we can tell.
    pub fn kernels(&self) -> Vec<&[u8]> {
        let Some(listing) = &self.listing else { return Vec::new() };
        let Ok(code) = listing.expanded() else { return Vec::new() };
        if listing.kind == EntryKind::Ptx {
            return ptx::kernels(code).iter().map(|kernel| kernel.name).collect();
        }
        cubin::kernels(code).unwrap_or_default().iter().map(|kernel| kernel.name).collect()
    }

    /// The cubin, if that is what the entry holds.
    pub fn cubin(&self) -> Result<Option<Blob>> {
        match &self.listing {
            Some(listing) if self.kind == EntryKind::Cubin => Ok(Some(listing.expanded()?.clone())),
            _ => Ok(None),
        }
    }
}

impl HostRegisters {
    fn of(host_symbols: &HashSet<&[u8]>) -> Self {
        let calls = |function: &str| host_symbols.contains(function.as_bytes());
        Self {
            kernels: calls("__cudaRegisterFunction"),
            variables: calls("__cudaRegisterVar") || calls("__cudaRegisterManagedVar"),
        }
    }
}

impl Listing {
    fn new(entry: &FatbinEntry, module: &UnlinkedModule) -> Self {
        Self { kind: entry.kind, entry: module.share(entry.bytes), expanded: OnceLock::new() }
    }

    fn expanded(&self) -> Result<&Blob> {
        let expanded = self.expanded.get_or_init(|| self.expand().map_err(|error| error.0));
        expanded.as_ref().map_err(|why| anyhow!(why.clone()))
    }

    fn expand(&self) -> crate::format::Result<Blob> {
        let entry = FatbinEntry::parse(&self.entry)?;
        match entry.compressed {
            Some(compressed) => Ok(compressed.decompress(entry.payload)?.into()),
            None => Ok(self.entry.share(entry.payload)),
        }
    }
}
