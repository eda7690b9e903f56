//! Objects with given symbols, as ELF or as LLVM IR.

use crate::random::{Role, Symbols};
use object::write::{Object, SectionId, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, elf};
use object::{SymbolFlags, SymbolKind, SymbolScope};

const SHT_LLVM_OFFLOADING: elf::SectionType = elf::SectionType(0x6fff_4c0b);

const IR_HEADER: &str = r#"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"
"#;

/// Its division becomes the libcall.
const IR_DIVISION: &str = "
define internal i128 @divide(i128 %a, i128 %b) {
  %quotient = sdiv i128 %a, %b
  ret i128 %quotient
}
";

/// The text by which a linker's output shows that it holds the object `name`.
pub fn marker(name: &str) -> String {
    format!("<{name}>")
}

fn make_symbol(name: &str, role: Role, data: SectionId) -> Symbol {
    let kind = match role {
        Role::Data | Role::Weak | Role::Common => SymbolKind::Data,
        Role::Function => SymbolKind::Text,
        Role::Undefined | Role::WeakUndefined => SymbolKind::Unknown,
    };
    let section = match role {
        Role::Data | Role::Function | Role::Weak => SymbolSection::Section(data),
        Role::Common => SymbolSection::Common,
        Role::Undefined | Role::WeakUndefined => SymbolSection::Undefined,
    };

    Symbol {
        name: name.as_bytes().into(),
        // The value of a common symbol is its alignment.
        value: if role == Role::Common { 4 } else { 0 },
        size: if section == SymbolSection::Undefined { 0 } else { 4 },
        kind,
        scope: SymbolScope::Dynamic,
        weak: matches!(role, Role::Weak | Role::WeakUndefined),
        section,
        flags: SymbolFlags::None,
    }
}

pub fn make_elf(name: &str, symbols: &Symbols, offload_binary: Option<&[u8]>) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);

    let data = file.section_id(StandardSection::Data);
    file.append_section_data(data, marker(name).as_bytes(), 8);

    if let Some(offload_binary) = offload_binary {
        let section = file.add_section(Vec::new(), b".llvm.offloading".into(), SectionKind::Other);
        file.section_mut(section).flags =
            SectionFlags::Elf { sh_type: SHT_LLVM_OFFLOADING, sh_flags: elf::SHF_EXCLUDE };
        file.append_section_data(section, offload_binary, 8);
    }

    for (name, role) in symbols {
        file.add_symbol(make_symbol(name, *role, data));
    }
    file.write().unwrap()
}

/// A whole module like the object of [`make_elf`].
pub fn make_ir(name: &str, symbols: &Symbols, offload_binary: Option<&[u8]>) -> String {
    let mut text = IR_HEADER.to_string();
    text += &format!("@marker = internal global {}\n", ir_bytes(marker(name).as_bytes()));
    if let Some(offload_binary) = offload_binary {
        let bytes = ir_bytes(offload_binary);
        text +=
            &format!("@image = private constant {bytes}, section \".llvm.offloading\", align 8\n");
    }
    text + &ir_symbols(symbols, &["marker"], true)
}

/// The IR for `symbols`. LTO can drop none of them, and none of the globals in `also_kept`.
pub fn ir_symbols(symbols: &Symbols, also_kept: &[&str], calls_libcall: bool) -> String {
    let mut text = String::new();
    for (name, role) in symbols {
        text += &match role {
            Role::Data => format!("@{name} = global i32 1\n"),
            Role::Function => format!("define void @{name}() {{ ret void }}\n"),
            Role::Weak => format!("@{name} = weak global i32 1\n"),
            Role::Common => format!("@{name} = common global i32 0\n"),
            Role::Undefined => format!("@{name} = external global i32\n"),
            Role::WeakUndefined => format!("@{name} = extern_weak global i32\n"),
        };
    }

    let mut kept: Vec<&str> = symbols.keys().chain(also_kept).copied().collect();
    if calls_libcall {
        text += IR_DIVISION;
        kept.push("divide");
    }
    let pointers: Vec<_> = kept.iter().map(|name| format!("ptr @{name}")).collect();
    text += &format!("@kept = internal global [{} x ptr] [{}]\n", kept.len(), pointers.join(", "));
    text + "@llvm.used = appending global [1 x ptr] [ptr @kept], section \"llvm.metadata\"\n"
}

fn ir_bytes(bytes: &[u8]) -> String {
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:02x}")).collect();
    format!("[{} x i8] c\"{escaped}\"", bytes.len())
}
