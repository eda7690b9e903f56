//! The global symbols of any object, host or device, as far as they decide what is linked.

use super::bitcode::Bitcode;
use super::{Cursor, Magic, Result, c_string, malformed, spirv};
use bstr::ByteSlice;
use object::read::elf::{ElfFile, FileHeader};
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind};

pub use super::symbol::{Binding, Symbol};

/// The symbols in the order of the file's table; `None` for a format that has no table we
/// can read, such as PTX.
pub fn read(bytes: &[u8]) -> Result<Option<Vec<Symbol<'_>>>> {
    match Magic::of(bytes) {
        Magic::Elf | Magic::Coff => from_object(&object::File::parse(bytes)?).map(Some),
        Magic::Bitcode => Bitcode::parse(bytes)?.symbols(),
        Magic::Spirv => Ok(Some(spirv::SpirvModule::parse(bytes)?.symbols)),
        _ => Ok(None),
    }
}

/// The names that an archive's index would list for this object.
pub fn definitions(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    let symbols = read(bytes)?.unwrap_or_default();
    Ok(symbols.iter().filter(|symbol| symbol.binding.defines()).map(|symbol| symbol.name).collect())
}

/// A C++ name as its author wrote it; any other name as it is.
pub fn demangle(name: &[u8]) -> String {
    let symbol = name.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| name.to_str_lossy().into())
}

fn from_object<'a>(file: &object::File<'a>) -> Result<Vec<Symbol<'a>>> {
    match file {
        _ if file.kind() != object::ObjectKind::Dynamic => {}
        object::File::Elf32(file) => return exported(file),
        object::File::Elf64(file) => return exported(file),
        _ => {}
    }
    let mut symbols = Vec::new();
    for symbol in file.symbols().filter(ObjectSymbol::is_global) {
        let symbol = convert(&symbol)?;
        if symbol.name == b"__gnu_lto_slim" {
            return gcc_lto(file);
        }
        // `name@@VERSION` defines the plain name, and `name@VERSION` may refer to it.
        match symbol.name.split_once_str("@") {
            Some((name, [b'@', ..])) => symbols.push(Symbol { name, ..symbol }),
            Some((name, _)) if !symbol.binding.defines() => {
                symbols.extend([symbol, Symbol { name, ..symbol }]);
            }
            _ => symbols.push(symbol),
        }
    }
    Ok(symbols)
}

fn exported<'a, H: FileHeader>(file: &ElfFile<'a, H>) -> Result<Vec<Symbol<'a>>> {
    let versions = file.elf_section_table().gnu_versym(file.endian(), file.data())?;
    let versions = versions.map_or(&[][..], |(versions, _)| versions);
    // A definition kept for old programs satisfies no new reference.
    let is_retired =
        |index: usize| versions.get(index).is_some_and(|v| v.0.get(file.endian()).0 >> 15 != 0);
    let symbols = file.dynamic_symbols().filter(|s| s.is_global() && !is_retired(s.index().0));
    symbols.map(|symbol| convert(&symbol)).collect()
}

fn convert<'a>(symbol: &impl ObjectSymbol<'a>) -> Result<Symbol<'a>> {
    let (is_undefined, is_hidden) = match symbol.flags() {
        SymbolFlags::Elf { st_other, .. } => (symbol.is_undefined(), st_other.0 & 3 != 0),
        // A COFF weak external has no section, yet brings its own default.
        _ => (symbol.is_undefined() && !symbol.is_weak(), false),
    };
    Ok(Symbol {
        name: symbol.name_bytes()?,
        binding: Binding::new(is_undefined, symbol.is_weak(), symbol.is_common()),
        is_function: symbol.kind() == SymbolKind::Text,
        is_hidden,
    })
}

/// GCC's LTO objects list their symbols in a section: per symbol a name, a group name, a byte
/// each for kind and visibility, a 64-bit size and a 32-bit slot.
fn gcc_lto<'a>(file: &object::File<'a>) -> Result<Vec<Symbol<'a>>> {
    use Binding::{Common, Defined, Undefined, Weak, WeakUndefined};
    let mut symbols = Vec::new();
    for section in file.sections() {
        if !section.name_bytes()?.starts_with(b".gnu.lto_.symtab") {
            continue;
        }
        let mut table = Cursor::new(section.data()?, "GCC's LTO symbol table");
        while let Some(name) = c_string(table.rest) {
            table.take(name.len() as u64 + 1)?;
            table.take(c_string(table.rest).unwrap_or_default().len() as u64 + 1)?;
            let [kind, visibility, ..] = table.array::<14>()?;
            let bindings = [Defined, Weak, Undefined, WeakUndefined, Common];
            let Some(&binding) = bindings.get(usize::from(kind)) else {
                malformed!("{} has the unknown symbol kind {kind}", table.what);
            };
            symbols.push(Symbol { name, binding, is_function: false, is_hidden: visibility != 0 });
        }
    }
    Ok(symbols)
}
