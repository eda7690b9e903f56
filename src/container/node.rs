//! The tree of containers, and the list of its images.

use super::Result;
use super::data::{CompressedBundle, Data};
use crate::format::nvidia::EntryKind;
use crate::format::offload::{self, ImageKind, OffloadHeader};
use crate::target::loading::{Code, Form};
use crate::target::{Arch, LlvmVersion, OffloadKind, Target};
use bstr::{BString, ByteSlice};
use std::borrow::Cow;
use std::sync::Arc;

/// A container or an image.
pub struct Node<'a> {
    pub(super) kind: NodeKind<'a>,
    pub(super) position: Position,
    pub(super) data: Data<'a>,
    /// In the order in which they are stored.
    pub(super) children: Vec<Node<'a>>,
    /// This section may hold the images of several registrations, with nothing between them.
    pub(super) is_joined: bool,
}

pub(super) enum NodeKind<'a> {
    Archive,
    /// An ELF, COFF or PE file. Its children are its sections with device code or, if it is for a
    /// GPU, the one image that it is.
    Object,
    /// Like an object, with variables in place of sections.
    Bitcode,
    /// Offload binaries that wait to be linked, one after another. Nothing points at them.
    OffloadBinaries,
    /// Fat binaries of any vendor, one after another. Registration code points at each.
    FatBinaries,
    OffloadBinary {
        version: u32,
        /// What the node's data decompresses to, if it is compressed. The children are parts of this.
        decompressed: Option<Data<'a>>,
    },
    Bundle,
    CompressedBundle(Arc<CompressedBundle<'a>>),
    NvidiaFatbinary,
    /// The images of Intel's DPC++ for one target, one after another. A descriptor points at each.
    DpcppImages,
    /// A section of host data. Its children are the fat binaries that lie somewhere in it.
    Embedded,
    /// Intel's wrapper around SPIR-V modules, which stands where an image would.
    IntelContainer(ImageLabel),
    Image(ImageLabel),
    /// Not device code, but a part of its parent: a text file in an archive, or a bundle's entry
    /// for the host.
    Other,
}

/// Where a node lies in its parent, as far as its writer needs to know.
pub(super) enum Position {
    /// The order of the children says it all, or the node is the root.
    InOrder,
    Member {
        name: BString,
    },
    Section {
        index: usize,
    },
    BundleEntry {
        id: String,
        offset: u64,
    },
}

/// What a container says about an image, or a bare image about itself.
#[derive(Clone)]
pub struct ImageLabel {
    /// The offloading language, or [`NO_LANGUAGE`].
    pub language: Cow<'static, str>,
    pub triple: String,
    pub arch: String,
    /// NVIDIA may compress an image, so that only its container can tell its format.
    pub nvidia_kind: Option<EntryKind>,
    /// The image waits for a device link.
    pub is_unlinked: bool,
    /// The image lies among a host file's data, and so cannot be rewritten.
    pub is_embedded: bool,
}

pub(super) const NO_LANGUAGE: &str = "none";

/// Tells an image from the others of its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(usize);

/// A leaf of the tree.
#[derive(Clone)]
pub struct FoundImage<'a> {
    pub id: ImageId,
    /// The innermost archive member that holds it.
    pub member: Option<String>,
    pub label: ImageLabel,
    pub data: Data<'a>,
}

/// An image as LLVM's packager sees it.
pub struct PackedImage<'a> {
    /// The innermost archive member that holds it.
    pub member: Option<&'a [u8]>,
    pub header: OffloadHeader<'a>,
    pub data: &'a Data<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn new(kind: NodeKind<'a>, data: Data<'a>, children: Vec<Self>) -> Self {
        Self { kind, position: Position::InOrder, data, children, is_joined: false }
    }

    pub(super) fn image(label: ImageLabel, data: Data<'a>) -> Self {
        Self::new(NodeKind::Image(label), data, Vec::new())
    }

    pub(super) fn other(data: Data<'a>) -> Self {
        Self::new(NodeKind::Other, data, Vec::new())
    }

    pub(super) fn at(self, position: Position) -> Self {
        Self { position, ..self }
    }

    /// Marks every image at or below this node as waiting for a device link.
    pub(super) fn unlinked(self) -> Self {
        self.marked(|label| label.is_unlinked = true)
    }

    /// Applies `mark` to the label of every image at or below this node.
    pub(super) fn marked(mut self, mark: fn(&mut ImageLabel)) -> Self {
        if let NodeKind::Image(label) | NodeKind::IntelContainer(label) = &mut self.kind {
            mark(label);
        }
        self.children = self.children.into_iter().map(|child| child.marked(mark)).collect();
        self
    }

    /// A tree does not change once it is parsed, so a node's address identifies it.
    pub(super) fn id(&self) -> ImageId {
        ImageId(std::ptr::from_ref(self).addr())
    }

    /// If this is an offload binary, all that it says about each of its children.
    pub(super) fn offload_headers(&self) -> Result<Vec<OffloadHeader<'_>>> {
        let NodeKind::OffloadBinary { decompressed, .. } = &self.kind else {
            return Ok(Vec::new());
        };
        let binary = decompressed.as_ref().unwrap_or(&self.data);
        let images = offload::parse_all(binary.bytes()?)?;
        Ok(images.into_iter().map(|image| image.header).collect())
    }

    /// Every image at or below this node, in the order in which they are stored.
    pub fn images(&self) -> Vec<FoundImage<'a>> {
        let mut images = Vec::new();
        self.collect_images(None, &mut images);
        images
    }

    /// Like [`images`](Self::images), but with all that an offload binary says about each of its
    /// images. Other containers give only the label.
    pub fn packed_images(&self) -> Result<Vec<PackedImage<'_>>> {
        let mut images = Vec::new();
        if let NodeKind::Image(label) = &self.kind {
            images.push(PackedImage { member: None, header: label.as_header(), data: &self.data });
        } else if let NodeKind::OffloadBinary { .. } = self.kind {
            for (header, child) in self.offload_headers()?.into_iter().zip(&self.children) {
                // Intel's container is taken off, unless it holds several modules.
                let mut image = child;
                while let [inner] = &image.children[..] {
                    image = inner;
                }
                images.push(PackedImage { member: None, header, data: &image.data });
            }
        } else {
            for child in &self.children {
                images.extend(child.packed_images()?);
            }
        }

        if let Position::Member { name } = &self.position {
            for image in &mut images {
                image.member.get_or_insert(name);
            }
        }
        Ok(images)
    }

    pub(super) fn collect_images(
        &self,
        outer_member: Option<&BString>,
        images: &mut Vec<FoundImage<'a>>,
    ) {
        let member = match &self.position {
            Position::Member { name } => Some(name),
            _ => outer_member,
        };

        if let NodeKind::Image(label) = &self.kind {
            images.push(FoundImage {
                id: self.id(),
                member: member.map(|name| name.to_str_lossy().into()),
                label: label.clone(),
                data: self.data.clone(),
            });
        }
        for child in &self.children {
            child.collect_images(member, images);
        }
    }
}

impl ImageLabel {
    pub(super) fn new(language: impl Into<Cow<'static, str>>, triple: &str, arch: &str) -> Self {
        Self {
            language: language.into(),
            triple: triple.into(),
            arch: arch.into(),
            nvidia_kind: None,
            is_unlinked: false,
            is_embedded: false,
        }
    }

    pub(super) fn for_target(language: impl Into<Cow<'static, str>>, target: &Target) -> Self {
        Self::new(language, target.triple.text(), &target.arch.to_string())
    }

    fn as_header(&self) -> OffloadHeader<'_> {
        let kind = OffloadKind::from_name(&self.language);
        OffloadHeader {
            version: 1,
            image_kind: ImageKind::Object,
            kind_number: kind.map_or(0, |kind| kind.number(LlvmVersion::DEFAULT)),
            strings: vec![("triple", self.triple.as_bytes()), ("arch", self.arch.as_bytes())],
        }
    }

    pub fn target(&self) -> Target {
        Target::new(&self.triple, &self.arch)
    }

    pub fn code(&self) -> Code {
        let arch = Arch::new(&self.arch);
        match self.nvidia_kind {
            None | Some(EntryKind::Cubin) => Code { arch, form: Form::Plain },
            Some(EntryKind::Ptx) => Code { arch, form: Form::Ptx },
            Some(EntryKind::LtoIr) => Code { arch, form: Form::LtoIr },
            // Nothing says which GPUs an entry of a new kind serves.
            Some(EntryKind::Unknown) => Code { arch: Arch::default(), form: Form::Plain },
        }
    }
}
