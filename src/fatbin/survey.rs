//! Finds the device images in any file, through however many containers.

use super::image::{CompressedBundle, Storage};
use super::{Error, Format, Image, OrMalformed, Result};
use crate::format::archive::{self, Place};
use crate::format::bitcode::Bitcode;
use crate::format::bundle::{self, Table};
use crate::format::compressed::Compressed;
use crate::format::{Magic, amdgpu, identify, intel, nvidia, offload, skip_padding, spirv};
use crate::target::{Family, OffloadKind, Target, Triple};
use bstr::ByteSlice;
use object::{Object, ObjectSection};
use std::sync::{Arc, OnceLock};

pub(super) const MAX_NESTING: usize = 16;
const NO_KIND: &str = "none";
/// The sections that hold fat binaries. NVIDIA's compiler uses the last for separate compilation.
const SECTIONS: [&str; 5] = [
    offload::SECTION,
    offload::RELOCATABLE_SECTION,
    bundle::SECTION,
    nvidia::SECTION,
    "__nv_relfatbin",
];

/// Lists the device images in `bytes`, in the order in which they are stored.
///
/// `bytes` may be an object file, host bitcode, an archive, a program or a shared library, or
/// bare: offload binaries, a HIP bundle (compressed or not), an NVIDIA fatbinary, an Intel
/// container, a code object, or SPIR-V with or without HIPRTC's size prefix. A host file
/// without device code gives an empty list. Only headers are read, and nothing is copied
/// except out of host bitcode.
pub fn read(bytes: &[u8]) -> Result<Vec<Image<'_>>> {
    let mut survey = Survey { images: Vec::new(), member: None };
    survey.file(bytes, 0)?;
    Ok(survey.images)
}

struct Survey<'a> {
    images: Vec<Image<'a>>,
    member: Option<String>,
}

/// What a container says about an image.
#[derive(Clone, Copy)]
struct Label<'s> {
    kind: &'s str,
    triple: &'s str,
    arch: &'s str,
}

impl<'a> Survey<'a> {
    fn file(&mut self, bytes: &'a [u8], depth: usize) -> Result<()> {
        match Magic::of(bytes) {
            Magic::Archive => self.archive(bytes, depth),
            Magic::ThinArchive => {
                Err(Error::Unsupported("a thin archive holds no bytes of its members".into()))
            }
            Magic::Elf | Magic::Coff | Magic::Pe => self.object(bytes),
            Magic::Bitcode => self.bitcode(bytes),
            Magic::Spirv => self.bare(bytes),
            Magic::SizePrefixedSpirv => {
                let label =
                    Label { kind: "hip", triple: amdgpu::SPIRV_TRIPLE, arch: amdgpu::SPIRV_ARCH };
                spirv::strip_size_prefix(bytes)
                    .map(|module| self.add(label, Storage::Plain(module.into())))
                    .or_malformed()
            }
            Magic::Unknown if depth > 0 => Ok(()),
            Magic::Unknown => {
                Err(Error::Unsupported("this is not an object, an archive or a fat binary".into()))
            }
            _ => self.sequence(bytes),
        }
    }

    fn archive(&mut self, bytes: &'a [u8], depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(Error::Malformed(format!("archives nest more than {MAX_NESTING} deep")));
        }
        for member in archive::parse(bytes).or_malformed()? {
            let Place::Inline(range) = member.place else { continue };
            self.member = Some(member.name.to_str_lossy().into());
            self.file(&bytes[range.start as usize..range.end as usize], depth + 1)
                .map_err(|e| e.in_member(&member.name))?;
        }
        Ok(())
    }

    fn object(&mut self, bytes: &'a [u8]) -> Result<()> {
        use object::elf::{EM_AMDGPU, EM_CUDA};
        let file = object::File::parse(bytes).or_malformed()?;
        let machine = crate::format::elf::ElfHeader::parse(bytes).map(|header| header.machine);
        if matches!(machine, Ok(EM_AMDGPU | EM_CUDA)) {
            return self.bare(bytes);
        }
        for module in intel::modules(&file).or_malformed()? {
            self.add(
                Label { kind: "openmp", triple: "spirv64-intel", arch: "" },
                Storage::Plain(module.into()),
            );
        }
        for section in file.sections() {
            let name = section.name_bytes().or_malformed()?;
            // A Windows linker cuts names to eight bytes.
            let longest = if file.format() == object::BinaryFormat::Pe { 8 } else { usize::MAX };
            if SECTIONS.iter().any(|known| known.bytes().take(longest).eq(name.iter().copied())) {
                self.sequence(section.data().or_malformed()?)?;
            } else if let Some(id) = name.strip_prefix(bundle::MAGIC) {
                self.add_entry(
                    &id.to_str_lossy(),
                    Storage::Plain(section.data().or_malformed()?.into()),
                );
            }
        }
        Ok(())
    }

    fn bitcode(&mut self, bytes: &'a [u8]) -> Result<()> {
        let parse = || Bitcode::parse(bytes).or_malformed();
        let triple = Triple::new(&parse()?.device_module().or_malformed()?.triple);
        if triple.family().is_some_and(|family| family != Family::Cpu) {
            return self.bare(bytes);
        }
        for section in parse()?.offload_data(&SECTIONS).or_malformed()?.contents {
            let mut inner = Survey { images: Vec::new(), member: self.member.clone() };
            inner.sequence(&section)?;
            for image in inner.images {
                self.images.push(image.into_owned()?);
            }
        }
        Ok(())
    }

    fn bare(&mut self, image: &'a [u8]) -> Result<()> {
        let target = identify::target(image).or_malformed()?;
        self.add_for(NO_KIND, &target, Storage::Plain(image.into()));
        Ok(())
    }

    /// Fat binaries one after another, as a linker joins them.
    fn sequence(&mut self, bytes: &'a [u8]) -> Result<()> {
        let mut rest = skip_padding(bytes);
        while !rest.is_empty() {
            let length = match Magic::of(rest) {
                Magic::OffloadBinary => self.offload_binary(rest, None)?,
                Magic::Bundle => self.bundle(rest)?,
                Magic::CompressedBundle => self.compressed_bundle(rest)?,
                Magic::NvidiaFatbinary => self.nvidia(rest)?,
                // LLVM 22 stores SYCL's modules with no header.
                Magic::Spirv => {
                    let module = spirv::first_module(rest);
                    self.add(
                        Label { kind: "sycl", triple: "spirv64-unknown-unknown", arch: "" },
                        Storage::Plain(module.into()),
                    );
                    module.len()
                }
                _ => {
                    return Err(Error::Malformed(format!(
                        "no known fat binary starts at offset {}",
                        bytes.len() - rest.len()
                    )));
                }
            };
            rest = skip_padding(&rest[length..]);
        }
        Ok(())
    }

    /// `outer` is the label of the offload binary that this one is Intel's container in.
    fn offload_binary(&mut self, bytes: &'a [u8], outer: Option<Label>) -> Result<usize> {
        let mut members = Vec::new();
        let length = offload::parse_one(bytes, &mut members).or_malformed()?;
        for offload::OffloadImage { header, image } in members {
            let kind = header.kind().map_or(NO_KIND, OffloadKind::name);
            let own = Label {
                kind,
                triple: header.word("triple").or_malformed()?,
                arch: header.word("arch").or_malformed()?,
            };
            let label = outer.unwrap_or(own);
            let modules = match Magic::of(image) {
                Magic::OffloadBinary if outer.is_none() => {
                    self.offload_binary(image, Some(label))?;
                    continue;
                }
                Magic::Elf if label.triple.starts_with("spirv") => {
                    intel::modules(&object::File::parse(image).or_malformed()?).or_malformed()?
                }
                _ => vec![image],
            };
            modules.into_iter().for_each(|module| self.add(label, Storage::Plain(module.into())));
        }
        Ok(length)
    }

    fn bundle(&mut self, bytes: &'a [u8]) -> Result<usize> {
        let table = Table::parse(bytes).or_malformed()?;
        for entry in &table.entries {
            self.add_entry(entry.id, Storage::Plain(entry.image(bytes).or_malformed()?.into()));
        }
        Ok(table.end() as usize)
    }

    fn compressed_bundle(&mut self, bytes: &'a [u8]) -> Result<usize> {
        let packed = Compressed::parse(bytes).or_malformed()?;
        let start = packed.table().or_malformed()?;
        let table = Table::parse(&start).or_malformed()?;
        if table.end() > packed.plain_size {
            return Err(Error::Malformed("an entry lies outside the compressed bundle".into()));
        }
        let (length, images_size) =
            (packed.total_size, table.entries.iter().map(|entry| entry.size).sum());
        let bundle = Arc::new(CompressedBundle { packed, plain: OnceLock::new(), images_size });
        for entry in table.entries {
            let offset = if entry.size == 0 { 0 } else { entry.offset };
            self.add_entry(
                entry.id,
                Storage::Compressed { bundle: bundle.clone(), offset, size: entry.size },
            );
        }
        Ok(length)
    }

    fn nvidia(&mut self, bytes: &'a [u8]) -> Result<usize> {
        let nvidia::Fatbinary { entries, size: length } = nvidia::parse(bytes).or_malformed()?;
        for entry in entries {
            self.add(
                Label { kind: "cuda", triple: nvidia::TRIPLE, arch: &entry.arch },
                Storage::Plain(entry.payload.into()),
            );
            let stated =
                entry.is_cubin.then_some(Format::Cubin).or(entry.is_ptx.then_some(Format::Ptx));
            self.images.last_mut().into_iter().for_each(|image| image.stated_format = stated);
        }
        Ok(length)
    }

    fn add_entry(&mut self, id: &str, storage: Storage<'a>) {
        if let Some((kind, target)) = bundle::parse_id(id) {
            self.add_for(kind, &target, storage);
        }
    }

    fn add_for(&mut self, kind: &str, target: &Target, storage: Storage<'a>) {
        self.add(
            Label { kind, triple: target.triple.text(), arch: &target.arch.to_string() },
            storage,
        );
    }

    fn add(&mut self, Label { kind, triple, arch }: Label, storage: Storage<'a>) {
        let (kind, triple, arch) = (kind.into(), triple.into(), arch.into());
        self.images.push(Image {
            member: self.member.clone(),
            kind,
            triple,
            arch,
            storage,
            stated_format: None,
        });
    }
}
