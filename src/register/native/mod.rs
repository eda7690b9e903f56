//! Writes a module as an ELF object, with no compiler in between.

mod aarch64;
mod code;
mod unwind;
mod x86_64;

use super::module::{
    Address, Alias, Data, DataField, EntrySection, Function, Hook, ImageSection, Module, READ_ONLY,
    SIGNATURE, SOURCE_NAME,
};
use crate::format::elf_edit::Editor;
use crate::format::offload;
use crate::sys::rope::Rope;
use crate::target::Triple;
use anyhow::{Context, Result};
use code::{Code, Fixup, Isa, Referent, START_CELL, STOP_CELL};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{
    BinaryFormat, Endianness, RelocationFlags, SectionFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};
use unwind::UnwindTable;

const DATA_ALIGNMENT: u64 = 8;
const FUNCTION_ALIGNMENT: u64 = 16;

/// The emitter for `host`, if we have one.
pub fn emitter(host: &Triple) -> Option<fn(&Module) -> Result<Rope>> {
    if host.is_windows() || host.pointer_size() != 8 {
        return None;
    }
    match host.cpu() {
        "x86_64" => Some(emit::<x86_64::X86_64>),
        "aarch64" => Some(emit::<aarch64::Aarch64>),
        _ => None,
    }
}

fn emit<I: Isa>(module: &Module) -> Result<Rope> {
    let object = Object::new(BinaryFormat::Elf, I::ARCHITECTURE, Endianness::Little);
    let mut writer = ElfWriter { module, object, fixups: Vec::new() };

    // Without a file symbol, GNU ld would record our temporary file's name.
    writer.object.add_file_symbol(SOURCE_NAME.into());
    writer.add_empty_image::<I>();
    if let Some(table) = &module.table {
        writer.add_table_bounds::<I>(table);
    }
    for data in &module.data {
        writer.add_data::<I>(data);
    }
    writer.add_functions::<I>()?;
    for alias in &module.aliases {
        writer.add_alias(alias);
    }
    for import in &module.imports {
        writer.add_hidden_reference(import, elf::STB_GLOBAL);
    }
    writer.add_notes::<I>();
    writer.add_relocations()?;

    with_image(&writer.object.write()?, &module.image)
}

/// Fills the empty image section of `object`. The image goes last, straight from its file.
fn with_image(object: &[u8], image: &ImageSection) -> Result<Rope> {
    let editor = Editor::parse(object)?;
    let index = editor.sections.iter().position(|section| section.name == image.section.as_bytes());
    let index = index.context("the registration object lacks its image section")?;
    let head = editor.finish_with_tail(index, image.contents.len());

    let mut file = Rope::from_pieces(head.extents, |bytes| bytes.to_vec().into());
    file.pad_to(head.tail_offset);
    file.append(image.contents);
    Ok(file)
}

struct ElfWriter<'a> {
    module: &'a Module<'a>,
    object: Object<'a>,
    /// These become relocations once every symbol is defined.
    fixups: Vec<(SectionId, Fixup)>,
}

impl ElfWriter<'_> {
    fn add_empty_image<I: Isa>(&mut self) {
        let image = &self.module.image;
        let is_offloading = image.section.starts_with(offload::SECTION);
        let kind = if is_offloading { offload::SECTION_TYPE } else { elf::SHT_PROGBITS };
        let flags = if image.is_large { elf::SHF_ALLOC | I::LARGE_SECTION } else { elf::SHF_ALLOC };

        let section = self.add_section(image.section, kind, flags);
        self.object.append_section_data(section, &[], image.alignment);

        let symbol = self.add_symbol(image.symbol, SymbolKind::Data, SymbolScope::Compilation);
        self.object.set_symbol_data(symbol, section, 0, image.contents.len());
    }

    /// The bounds are weak, for a program without entries. An empty piece of the table would
    /// serve too, but mold 1 keeps pieces apart whose flags differ, and the inputs' flags vary.
    fn add_table_bounds<I: Isa>(&mut self, table: &EntrySection) {
        self.add_hidden_reference(&table.start_symbol(), elf::STB_WEAK);
        self.add_data::<I>(&Data::new(
            START_CELL,
            READ_ONLY,
            [DataField::Pointer(Address::TableStart)],
        ));

        self.add_hidden_reference(&table.stop_symbol(), elf::STB_WEAK);
        self.add_data::<I>(&Data::new(
            STOP_CELL,
            READ_ONLY,
            [DataField::Pointer(Address::TableStop)],
        ));
    }

    fn add_hidden_reference(&mut self, name: &str, binding: elf::SymbolBind) {
        let symbol = self.add_symbol(name, SymbolKind::Data, SymbolScope::Linkage);
        self.object.symbol_mut(symbol).flags = SymbolFlags::Elf {
            st_info: elf::SymbolInfo::new(binding, elf::STT_NOTYPE),
            st_other: elf::STV_HIDDEN.into(),
        };
    }

    fn add_data<I: Isa>(&mut self, data: &Data) {
        let mut contents = Code::default();
        for field in &data.fields {
            match field {
                DataField::Int { size, value } => {
                    let size = usize::from(*size);
                    contents.align(size);
                    contents.bytes.extend(&value.to_le_bytes()[..size]);
                }
                DataField::Pointer(address) => contents.push_pointer::<I>(address.clone()),
                DataField::Null => {
                    contents.align(8);
                    contents.bytes.extend([0; 8]);
                }
                DataField::Text(text) => contents.bytes.extend(text),
            }
        }

        let mut flags = elf::SHF_ALLOC;
        if !data.is_in_read_only_section() {
            flags |= elf::SHF_WRITE;
        }
        let section = self.add_section(data.section, elf::SHT_PROGBITS, flags);
        self.define(&data.name, SymbolKind::Data, section, contents, DATA_ALIGNMENT);
    }

    fn add_functions<I: Isa>(&mut self) -> Result<()> {
        let text = self.add_section(
            ".text.startup",
            elf::SHT_PROGBITS,
            elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        );
        let mut unwind_table = UnwindTable::new::<I>();
        for function in &self.module.functions {
            let code = code::compile::<I>(function, self.module);
            unwind_table.add::<I>(&function.name, code.bytes.len());
            self.define(&function.name, SymbolKind::Text, text, code, FUNCTION_ALIGNMENT);
            self.add_hook::<I>(function);
        }

        let eh_frame = self.add_section(".eh_frame", elf::SHT_PROGBITS, elf::SHF_ALLOC);
        self.append(eh_frame, unwind_table.encode::<I>()?, DATA_ALIGNMENT);
        Ok(())
    }

    /// Lists a constructor or destructor in its array. Linkers sort by the number in the name.
    fn add_hook<I: Isa>(&mut self, function: &Function) {
        let flags = elf::SHF_ALLOC | elf::SHF_WRITE;
        let section = match function.hook {
            Some(Hook::Constructor(priority)) => {
                self.add_section(&format!(".init_array.{priority}"), elf::SHT_INIT_ARRAY, flags)
            }
            Some(Hook::Destructor(priority)) => {
                self.add_section(&format!(".fini_array.{priority}"), elf::SHT_FINI_ARRAY, flags)
            }
            None => return,
        };

        let mut pointer = Code::default();
        pointer.push_pointer::<I>(Address::Symbol(function.name.clone()));
        self.append(section, pointer, DATA_ALIGNMENT);
    }

    fn add_alias(&mut self, alias: &Alias) {
        let id = self.object.symbol_id(alias.aliasee.as_bytes()).expect("an aliasee is defined");
        let Symbol { value, size, kind, section, .. } = *self.object.symbol(id);
        self.object.add_symbol(Symbol {
            name: alias.name.to_vec(),
            value,
            size,
            kind,
            scope: SymbolScope::Linkage,
            weak: false,
            section,
            flags: SymbolFlags::None,
        });
    }

    fn add_notes<I: Isa>(&mut self) {
        let comment =
            self.object.add_section(Vec::new(), b".comment".into(), SectionKind::OtherString);
        self.object.append_section_data(comment, format!("{SIGNATURE}\0").as_bytes(), 1);

        // Without this section, GNU ld would make the program's stack executable.
        self.add_section(".note.GNU-stack", elf::SHT_PROGBITS, elf::SectionFlags(0));

        // The linker keeps a feature only if all inputs have it, so claiming each that the code
        // conforms to leaves the choice to the user's objects.
        self.object.add_elf_gnu_property_u32(I::HARDENING_PROPERTY, I::HARDENING_FEATURES);
    }

    fn add_relocations(&mut self) -> Result<()> {
        for (section, fixup) in std::mem::take(&mut self.fixups) {
            let name = match &fixup.referent {
                Referent::Own(address) => self.module.symbol_of(address),
                Referent::External(name) => name.clone(),
            };
            let symbol = match self.object.symbol_id(name.as_bytes()) {
                Some(symbol) => symbol,
                None => self.add_symbol(&name, SymbolKind::Text, SymbolScope::Dynamic),
            };
            let offset_from_symbol = match fixup.referent {
                Referent::Own(Address::Image(offset) | Address::Inside { offset, .. }) => offset,
                Referent::Own(Address::EndOf(_)) => self.object.symbol(symbol).size,
                _ => 0,
            };

            let relocation = Relocation {
                offset: fixup.offset,
                symbol,
                addend: fixup.addend + offset_from_symbol as i64,
                flags: RelocationFlags::Elf { r_type: fixup.r_type },
            };
            self.object.add_relocation(section, relocation)?;
        }
        Ok(())
    }

    fn add_section(
        &mut self,
        name: &str,
        sh_type: elf::SectionType,
        sh_flags: elf::SectionFlags,
    ) -> SectionId {
        let section = self.object.add_section(Vec::new(), name.into(), SectionKind::Other);
        self.object.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags };
        section
    }

    /// Adds a symbol that is undefined so far.
    fn add_symbol(&mut self, name: &str, kind: SymbolKind, scope: SymbolScope) -> SymbolId {
        self.object.add_symbol(Symbol {
            name: name.into(),
            value: 0,
            size: 0,
            kind,
            scope,
            weak: false,
            section: SymbolSection::Undefined,
            flags: SymbolFlags::None,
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
        let symbol = self.add_symbol(name, kind, SymbolScope::Compilation);
        let size = code.bytes.len() as u64;
        let offset = self.append(section, code, alignment);
        self.object.set_symbol_data(symbol, section, offset, size);
    }

    /// Appends `code` to `section`, and returns its offset there.
    fn append(&mut self, section: SectionId, code: Code, alignment: u64) -> u64 {
        let start = self.object.append_section_data(section, &code.bytes, alignment);
        for mut fixup in code.fixups {
            fixup.offset += start;
            self.fixups.push((section, fixup));
        }
        start
    }
}
