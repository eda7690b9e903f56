//! Writes a module as an ELF object, with no compiler in between.

mod aarch64;
mod code;
mod x86_64;

use super::module::{Address, Data, DataField, Hook, Module, READ_ONLY, SIGNATURE};
use crate::format::elf_edit::Editor;
use crate::format::offload;
use crate::sys::rope::Rope;
use crate::target::Triple;
use anyhow::{Context, Result};
use code::{Code, Isa, Referent, START_CELL, STOP_CELL};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    BinaryFormat, Endianness, RelocationFlags, SectionFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};

/// The emitter for `host`, if we have one.
pub fn emitter(host: &Triple) -> Option<fn(&Module) -> Result<Rope>> {
    match host.cpu() {
        _ if host.is_windows() || host.pointer_size() != 8 => None,
        "x86_64" => Some(emit::<x86_64::X86_64>),
        "aarch64" => Some(emit::<aarch64::Aarch64>),
        _ => None,
    }
}

fn emit<I: Isa>(module: &Module) -> Result<Rope> {
    let object = Object::new(BinaryFormat::Elf, I::ARCHITECTURE, Endianness::Little);
    let mut writer = ElfWriter { module, object, references: Vec::new() };
    // Without one, GNU ld would record our temporary file's name.
    writer.object.add_file_symbol(b"offload.wrapper.module".into());
    writer.image::<I>();
    writer.table::<I>();
    module.data.iter().for_each(|data| writer.data::<I>(data));
    writer.functions::<I>();
    let comment =
        writer.object.add_section(Vec::new(), b".comment".into(), SectionKind::OtherString);
    writer.object.append_section_data(comment, format!("{SIGNATURE}\0").as_bytes(), 1);
    writer.section(".note.GNU-stack", elf::SHT_PROGBITS, elf::SectionFlags(0));
    // The linker keeps a property only if all inputs have it, so claiming each that the code
    // conforms to leaves the choice to the user's objects.
    writer.object.add_elf_gnu_property_u32(I::HARDENING.0, I::HARDENING.1);
    writer.relocate()?;

    // The image goes last, straight from its file.
    let head = writer.object.write()?;
    let editor = Editor::parse(&head)?;
    let index =
        editor.sections.iter().position(|section| section.name == module.image.section.as_bytes());
    let index = index.context("the registration object lacks its image section")?;
    let head = editor.finish_with_tail(index, module.image.contents.len());
    let mut file = Rope::from_pieces(head.extents, |bytes| bytes.to_vec().into());
    file.pad_to(head.tail_offset);
    file.append(module.image.contents);
    Ok(file)
}

struct ElfWriter<'a> {
    module: &'a Module<'a>,
    object: Object<'a>,
    /// Resolved once every symbol is defined.
    references: Vec<(SectionId, code::Fixup)>,
}

impl ElfWriter<'_> {
    fn section(
        &mut self,
        name: &str,
        sh_type: elf::SectionType,
        sh_flags: elf::SectionFlags,
    ) -> SectionId {
        let section = self.object.add_section(Vec::new(), name.into(), SectionKind::Other);
        self.object.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags };
        section
    }

    fn symbol(
        &mut self,
        name: &str,
        kind: SymbolKind,
        scope: SymbolScope,
        section: SymbolSection,
    ) -> SymbolId {
        let (name, flags) = (name.into(), SymbolFlags::None);
        self.object.add_symbol(Symbol {
            name,
            value: 0,
            size: 0,
            kind,
            scope,
            weak: false,
            section,
            flags,
        })
    }

    /// Appends `code` to `section` under a local name.
    fn define(
        &mut self,
        name: &str,
        kind: SymbolKind,
        section: SectionId,
        code: Code,
        alignment: u64,
    ) {
        let symbol = self.symbol(name, kind, SymbolScope::Compilation, SymbolSection::Undefined);
        let size = code.bytes.len() as u64;
        let offset = self.append(section, code, alignment);
        self.object.set_symbol_data(symbol, section, offset, size);
    }

    fn append(&mut self, section: SectionId, code: Code, alignment: u64) -> u64 {
        let start = self.object.append_section_data(section, &code.bytes, alignment);
        let moved = code
            .references
            .into_iter()
            .map(|r| (section, code::Fixup { offset: start + r.offset, ..r }));
        self.references.extend(moved);
        start
    }

    fn image<I: Isa>(&mut self) {
        let image = &self.module.image;
        let kind = if image.section.starts_with(offload::SECTION) {
            offload::SECTION_TYPE
        } else {
            elf::SHT_PROGBITS
        };
        let flags = if image.is_large { elf::SHF_ALLOC | I::LARGE_SECTION } else { elf::SHF_ALLOC };
        let section = self.section(image.section, kind, flags);
        self.object.append_section_data(section, &[], image.alignment);
        let symbol = self.symbol(
            image.symbol,
            SymbolKind::Data,
            SymbolScope::Compilation,
            SymbolSection::Section(section),
        );
        self.object.symbol_mut(symbol).size = image.contents.len();
    }

    /// The bounds are weak, for a program without entries. An empty piece of the table would
    /// serve too, but mold 1 keeps pieces apart whose flags differ, and the inputs' vary.
    fn table<I: Isa>(&mut self) {
        let Some(table) = &self.module.table else { return };
        for (bound, cell, address) in
            [("start", START_CELL, Address::TableStart), ("stop", STOP_CELL, Address::TableStop)]
        {
            let name = format!("__{bound}_{}", table.section);
            let symbol = self.symbol(
                &name,
                SymbolKind::Data,
                SymbolScope::Linkage,
                SymbolSection::Undefined,
            );
            let st_info = elf::SymbolInfo::new(elf::STB_WEAK, elf::STT_NOTYPE);
            self.object.symbol_mut(symbol).flags =
                SymbolFlags::Elf { st_info, st_other: elf::STV_HIDDEN.into() };
            self.data::<I>(&Data::new(cell, READ_ONLY, vec![DataField::Pointer(address)]));
        }
    }

    fn data<I: Isa>(&mut self, data: &Data) {
        let mut code = Code::default();
        for field in &data.fields {
            let (bytes, alignment) = match field {
                DataField::Int { size, value } => {
                    (&value.to_le_bytes()[..usize::from(*size)], usize::from(*size))
                }
                DataField::Pointer(_) | DataField::Null => (&[0; 8][..], 8),
                DataField::Text(text) => (&text[..], 1),
            };
            code.bytes.resize(code.bytes.len().next_multiple_of(alignment), 0);
            if let DataField::Pointer(address) = field {
                code.refer(I::POINTER, Referent::Own(address.clone()), 0);
            }
            code.bytes.extend(bytes);
        }
        let section =
            self.section(data.section, elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_WRITE);
        self.define(&data.name, SymbolKind::Data, section, code, 8);
    }

    fn functions<I: Isa>(&mut self) {
        let text =
            self.section(".text.startup", elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
        let mut unwind = code::Unwind::new::<I>();
        for function in &self.module.functions {
            let code = code::compile::<I>(function, self.module);
            unwind.describe::<I>(&function.name, code.bytes.len());
            self.define(&function.name, SymbolKind::Text, text, code, 16);
            let (name, kind) = match function.hook {
                Some(Hook::Constructor(priority)) => {
                    (format!(".init_array.{priority}"), elf::SHT_INIT_ARRAY)
                }
                Some(Hook::Destructor(priority)) => {
                    (format!(".fini_array.{priority}"), elf::SHT_FINI_ARRAY)
                }
                None => continue,
            };
            let mut pointer = Code::default();
            pointer.refer(I::POINTER, Referent::Own(Address::Symbol(function.name.clone())), 0);
            pointer.bytes.extend([0; 8]);
            let section = self.section(&name, kind, elf::SHF_ALLOC | elf::SHF_WRITE);
            self.append(section, pointer, 8);
        }
        let section = self.section(".eh_frame", elf::SHT_PROGBITS, elf::SHF_ALLOC);
        self.append(section, unwind.0, 8);
    }

    fn relocate(&mut self) -> Result<()> {
        let table = self.module.table.as_ref().map_or("", |table| table.section);
        for (section, code::Fixup { offset, r_type, referent, addend }) in
            std::mem::take(&mut self.references)
        {
            let name = match &referent {
                Referent::External(name)
                | Referent::Own(Address::Symbol(name) | Address::EndOf(name)) => name.clone(),
                Referent::Own(Address::Image(_)) => self.module.image.symbol.into(),
                Referent::Own(Address::TableStart) => format!("__start_{table}"),
                Referent::Own(Address::TableStop) => format!("__stop_{table}"),
            };
            let symbol = match self.object.symbol_id(name.as_bytes()) {
                Some(symbol) => symbol,
                None => self.symbol(
                    &name,
                    SymbolKind::Text,
                    SymbolScope::Dynamic,
                    SymbolSection::Undefined,
                ),
            };
            let within = match referent {
                Referent::Own(Address::Image(offset)) => offset,
                Referent::Own(Address::EndOf(_)) => self.object.symbol(symbol).size,
                _ => 0,
            };
            let flags = RelocationFlags::Elf { r_type };
            self.object.add_relocation(
                section,
                Relocation { offset, symbol, addend: addend + within as i64, flags },
            )?;
        }
        Ok(())
    }
}
