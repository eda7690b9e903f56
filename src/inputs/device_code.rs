//! The device code of one object, in the same terms whichever compiler made it.

use super::Convention;
use super::nvcc::{self, NvccEntry, StoredEntry};
use crate::container::{HostObject, Packaging, UnlinkedImage};
use crate::format::bitcode::Bitcode;
use crate::format::entry::OffloadEntry;
use crate::format::nvidia::{self, EntryKind};
use crate::format::symbols::{self, Symbol};
use crate::sys::blob::Blob;
use crate::target::{OffloadKind, Target, Triple};
use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use foldhash::HashSet;

/// Clang gives a static kernel a name with this mark on the device, and another on the host.
const STATIC_KERNEL_MARK: &str = ".intern.";

pub struct DeviceCode {
    pub images: Vec<DeviceImage>,
    pub entries: Vec<OffloadEntry>,
    pub producer: Option<u32>,
    pub is_registration: bool,
}

pub struct DeviceImage {
    pub target: Target,
    /// `None` for a library that any language may use.
    pub kind: Option<OffloadKind>,
    pub bytes: Blob,
    /// The version of the offload binary around the image, or 1 if there is none.
    pub version: u32,
    /// The convention of the source file that the image was compiled from.
    pub convention: Convention,
    pub self_registered: Vec<SelfRegistered>,
    /// `None` unless `bytes` are an entry of one of nvcc's fatbinaries.
    pub nvcc: Option<Box<NvccEntry>>,
}

/// A kernel or device variable that has no offload entry, since its file's own constructor
/// registers it.
pub struct SelfRegistered {
    pub name: BString,
    pub is_kernel: bool,
}

impl DeviceCode {
    pub fn new(host: HostObject) -> Result<Self> {
        let mut host_symbols = HashSet::default();
        if host.is_old_hip() || !host.nvcc_modules.is_empty() {
            let symbols = symbols::read(&host.host_code)?.unwrap_or_default();
            host_symbols.extend(symbols.iter().map(|symbol| symbol.name));
        }

        let mut images = Vec::new();
        for image in host.unlinked_images()? {
            images.push(match image.packaging {
                Packaging::OffloadBinary { version } => DeviceImage::with_entries(image, version)?,
                Packaging::OldHip => DeviceImage::of_old_hip(image, &host_symbols)?,
            });
        }

        if images.is_empty() && host.has_unlinked_section() {
            let has_kernels = host.entries.iter().any(OffloadEntry::is_kernel);
            ensure!(
                !has_kernels,
                "the offload section is empty, though the object registers kernels"
            );
        }

        // An object need not have a `.comment` section, but bitcode always names its producer.
        let mut producer = host.producer.or_else(|| images.iter().find_map(DeviceImage::producer));
        if images.is_empty() && !host.nvcc_modules.is_empty() {
            // A clang that served nvcc as its host compiler has no bearing on the device link.
            producer = None;
        }

        for module in &host.nvcc_modules {
            for entry in nvcc::entries(module, &host_symbols) {
                images.push(DeviceImage::of_nvcc(entry, &module.id));
            }
        }
        Ok(Self { images, entries: host.entries, producer, is_registration: host.is_registration })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.entries.is_empty() && !self.is_registration
    }
}

impl DeviceImage {
    fn with_entries(image: UnlinkedImage, version: u32) -> Result<Self> {
        let target = image.label.target();
        ensure!(!target.triple.text().is_empty(), "the offload binary names no triple");
        Ok(Self {
            target,
            kind: OffloadKind::from_name(&image.label.language),
            bytes: image.bytes,
            version,
            convention: Convention::Entries,
            self_registered: Vec::new(),
            nvcc: None,
        })
    }

    fn of_old_hip(image: UnlinkedImage, host_symbols: &HashSet<&[u8]>) -> Result<Self> {
        let mut target = image.label.target();
        let module = Bitcode::parse(&image.bytes)
            .and_then(Bitcode::device_module)
            .with_context(|| format!("the image for {target}"))?;

        // Beside native targets, clang 22 labels amdgcnspirv's bitcode with their triple.
        let own_triple = Triple::new(&module.triple);
        if own_triple.family() != target.triple.family() {
            target.triple = own_triple;
        }

        let convention = Convention::of_old_hip(module.hip_unit_id, host_symbols);

        // The preprocessor may have hidden a kernel from the host, which then cannot register it.
        let mut self_registered = Vec::new();
        for name in module.kernels {
            if host_symbols.contains(name) || name.contains_str(STATIC_KERNEL_MARK) {
                self_registered.push(SelfRegistered { name: name.into(), is_kernel: true });
            }
        }
        for name in module.variables {
            if host_symbols.contains(name) {
                self_registered.push(SelfRegistered { name: name.into(), is_kernel: false });
            }
        }

        // Device functions alone are no reason for a device link. The old driver may have done it.
        let kind = convention.runtime();
        Ok(Self {
            target,
            kind,
            bytes: image.bytes,
            version: 1,
            convention,
            self_registered,
            nvcc: None,
        })
    }

    fn of_nvcc(entry: StoredEntry, module_id: &str) -> Self {
        let convention = Convention::of_nvcc(module_id);

        // NVIDIA's device runtime is built for every GPU, and is no reason to link any of them.
        let is_library = convention.is_device_runtime() || entry.details.kind == EntryKind::Unknown;
        Self {
            target: Target::new(nvidia::TRIPLE, &entry.arch),
            kind: if is_library { None } else { Some(OffloadKind::Cuda) },
            bytes: entry.bytes,
            version: 1,
            convention,
            self_registered: Vec::new(),
            nvcc: Some(entry.details.into()),
        }
    }

    /// Whether the image asks for a link for its target. One without an offload kind is a library
    /// for other device code.
    pub fn is_reason_to_link(&self) -> bool {
        self.kind.is_some() && self.nvcc.as_ref().is_none_or(|entry| !entry.is_spare_ptx)
    }

    /// `None` if the image's format has no symbol table that we can read.
    pub fn symbols(&self) -> Result<Option<Vec<Symbol<'_>>>> {
        match &self.nvcc {
            Some(entry) => entry.symbols(),
            None => Ok(symbols::read(&self.bytes)?),
        }
    }

    fn producer(&self) -> Option<u32> {
        Bitcode::parse(&self.bytes).ok()?.producer
    }
}
