//! Small input files for the unit tests of this stage and of those after it.

use super::Inputs;
use crate::args::{CommandLine, Syntax};
use crate::format::{archive, offload};
use crate::sys::scheduler::Scheduler;
use crate::target::{LlvmVersion, OffloadKind};
use anyhow::Result;
use object::write::{self, StandardSection, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};
use std::path::PathBuf;

/// A relocatable object for x86-64.
pub struct TestObject(write::Object<'static>);

impl TestObject {
    pub fn new() -> Self {
        Self::for_machine(Architecture::X86_64)
    }

    pub fn for_machine(machine: Architecture) -> Self {
        Self(write::Object::new(BinaryFormat::Elf, machine, Endianness::Little))
    }

    pub fn defines(mut self, name: &str) -> Self {
        let data = self.0.section_id(StandardSection::Data);
        self.add_symbol(name, SymbolSection::Section(data), 0, 0);
        self
    }

    pub fn needs(mut self, name: &str) -> Self {
        self.add_symbol(name, SymbolSection::Undefined, 0, 0);
        self
    }

    /// Adds an empty HIP image for each of these AMD GPUs.
    pub fn built_for(mut self, archs: &[&str]) -> Self {
        for arch in archs {
            self = self.with_image(OffloadKind::Hip, arch, Self::new());
        }
        self
    }

    /// Adds `code` as an image for an AMD GPU. Only its symbols matter, and not its machine.
    pub fn with_image(mut self, kind: OffloadKind, arch: &str, code: Self) -> Self {
        let header = offload::OffloadHeader {
            version: 1,
            image_kind: offload::ImageKind::Object,
            kind_number: kind.number(LlvmVersion::DEFAULT),
            strings: vec![("triple", b"amdgcn-amd-amdhsa"), ("arch", arch.as_bytes())],
        };
        let section = self.0.add_section(Vec::new(), offload::SECTION.into(), SectionKind::Other);
        self.0.section_mut(section).flags =
            SectionFlags::Elf { sh_type: offload::SECTION_TYPE, sh_flags: elf::SHF_EXCLUDE };
        self.0.append_section_data(section, &header.wrap(&code.bytes()), 8);
        self
    }

    /// Adds the offload entry of a HIP kernel, as LLVM 21 and later write it.
    pub fn with_kernel(self, name: &str) -> Self {
        let version = 1u16.to_le_bytes();
        let kind = OffloadKind::Hip.number(LlvmVersion::DEFAULT).to_le_bytes();
        let entry = [&[0; 8][..], &version, &kind, &[0; 44]].concat();
        self.with_entry("llvm_offload_entries", name, &entry)
    }

    /// Adds the offload entry of a HIP kernel, as LLVM 19 writes it.
    pub fn with_llvm_19_kernel(self, name: &str) -> Self {
        self.with_entry("hip_offloading_entries", name, &[0; 32])
    }

    fn with_entry(mut self, section: &str, name: &str, entry: &[u8]) -> Self {
        let section = self.0.add_section(Vec::new(), section.into(), SectionKind::Data);
        let offset = self.0.append_section_data(section, entry, 8);
        let symbol = format!(".offloading.entry.{name}");
        self.add_symbol(&symbol, SymbolSection::Section(section), offset, entry.len() as u64);
        self
    }

    fn add_symbol(&mut self, name: &str, section: SymbolSection, value: u64, size: u64) {
        self.0.add_symbol(write::Symbol {
            name: name.into(),
            value,
            size,
            kind: SymbolKind::Data,
            scope: SymbolScope::Dynamic,
            weak: false,
            section,
            flags: SymbolFlags::None,
        });
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.write().unwrap()
    }
}

/// A temporary directory, which is written `DIR/` in command lines and scripts.
pub struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn script(&self, name: &str, text: &str) {
        self.write(name, self.expand(text).as_bytes());
    }

    pub fn object(&self, name: &str, object: TestObject) {
        self.write(name, &object.bytes());
    }

    /// Writes a shared library without symbols.
    pub fn shared_library(&self, name: &str) {
        const TYPE_OFFSET: usize = 16;
        let mut bytes = TestObject::new().bytes();
        bytes[TYPE_OFFSET] = elf::ET_DYN.0 as u8;
        self.write(name, &bytes);
    }

    pub fn archive(&self, name: &str, members: &[(&str, TestObject)]) {
        let mut contents = Vec::new();
        let mut listed = Vec::new();
        for (name, object) in members {
            let bytes = object.bytes();
            let size = bytes.len() as u64;
            listed.push(archive::NewMember { name: name.as_bytes(), size, symbols: Vec::new() });
            contents.push(bytes);
        }

        let frame = archive::encode(&listed).unwrap();
        let mut bytes = frame.start;
        for (header, content) in frame.headers.into_iter().zip(contents) {
            bytes.extend(header);
            bytes.extend(content);
            bytes.resize(bytes.len().next_multiple_of(2), b'\n');
        }
        self.write(name, &bytes);
    }

    pub fn command_line(&self, text: &str) -> CommandLine {
        let args = text.split(' ').map(|arg| self.expand(arg).into());
        CommandLine::parse(args.collect(), Syntax::Gnu)
    }

    pub fn find(&self, command_line: &str) -> Result<Inputs> {
        Inputs::find(&self.command_line(command_line), None, &Scheduler::fixed(1))
    }

    fn expand(&self, text: &str) -> String {
        text.replace("DIR/", &self.prefix())
    }

    /// `text` with the directory taken out of each path.
    pub fn shorten(&self, text: impl ToString) -> String {
        text.to_string().replace(&self.prefix(), "")
    }

    fn prefix(&self) -> String {
        format!("{}/", self.0.path().display())
    }
}
