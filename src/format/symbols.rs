//! The global symbols of any object, host or device, as far as they decide what is linked.

use super::bitcode::Bitcode;
use super::{Cursor, Magic, Result, malformed, pod_struct, spirv};
use bstr::ByteSlice;
use cpp_demangle::DemangleOptions;
use object::read::elf::{ElfFile, FileHeader};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind, elf};

pub use super::symbol::{Binding, Symbol};

/// The first symbol of an object that holds only GCC's IR.
pub const GCC_LTO_MARKER: &[u8] = b"__gnu_lto_slim";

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
    demangle_with(name, &DemangleOptions::new())
}

/// Like [`demangle`], without a function's parameters and result: `blas::gemm<float>`.
pub fn qualified_name(name: &[u8]) -> String {
    let name = demangle_with(name, &DemangleOptions::new().no_params().no_return_type());

    // SYCL names a kernel by the symbol for the name of a type.
    name.strip_prefix("typeinfo name for ").map(String::from).unwrap_or(name)
}

fn demangle_with(name: &[u8], options: &DemangleOptions) -> String {
    if name.starts_with(b"_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(demangled) = symbol.demangle_with_options(options)
    {
        return demangled;
    }
    name.to_str_lossy().into()
}

fn from_object<'a>(file: &object::File<'a>) -> Result<Vec<Symbol<'a>>> {
    let is_shared = file.kind() == ObjectKind::Dynamic;
    match file {
        object::File::Elf32(file) if is_shared => dynamic_symbols(file),
        object::File::Elf64(file) if is_shared => dynamic_symbols(file),
        _ => global_symbols(file),
    }
}

fn global_symbols<'a>(file: &object::File<'a>) -> Result<Vec<Symbol<'a>>> {
    let mut symbols = Vec::new();
    for symbol in file.symbols().filter(ObjectSymbol::is_global) {
        let symbol = convert(&symbol)?;
        if symbol.name == GCC_LTO_MARKER {
            return Ok([vec![symbol], gcc_lto_symbols(file)?].concat());
        }

        let Some((name, version)) = symbol.name.split_once_str("@") else {
            symbols.push(symbol);
            continue;
        };
        let unversioned = Symbol { name, ..symbol };
        if version.starts_with(b"@") {
            // `name@@VERSION` is the default version, which defines the plain name.
            symbols.push(unversioned);
        } else if symbol.binding.defines() {
            symbols.push(symbol);
        } else {
            // A reference to `name@VERSION` may be to the default version.
            symbols.extend([symbol, unversioned]);
        }
    }
    Ok(symbols)
}

fn dynamic_symbols<'a, H: FileHeader>(file: &ElfFile<'a, H>) -> Result<Vec<Symbol<'a>>> {
    let endian = file.endian();
    let versions = match file.elf_section_table().gnu_versym(endian, file.data())? {
        Some((versions, _section)) => versions,
        None => &[],
    };

    let mut symbols = Vec::new();
    for symbol in file.dynamic_symbols() {
        // A hidden version is kept for old programs, and satisfies no new reference.
        let version = versions.get(symbol.index().0);
        let is_hidden_version = version.is_some_and(|version| version.0.get(endian).is_hidden());
        if symbol.is_global() && !is_hidden_version {
            symbols.push(convert(&symbol)?);
        }
    }
    Ok(symbols)
}

fn convert<'a>(symbol: &impl ObjectSymbol<'a>) -> Result<Symbol<'a>> {
    let mut is_undefined = symbol.is_undefined();
    let mut is_hidden = false;
    if let SymbolFlags::Elf { st_other, .. } = symbol.flags() {
        is_hidden = st_other.visibility() != elf::STV_DEFAULT;
    } else if symbol.is_weak() {
        // A COFF weak external has no section, yet brings its own default.
        is_undefined = false;
    }

    Ok(Symbol {
        name: symbol.name_bytes()?,
        binding: Binding::new(is_undefined, symbol.is_weak(), symbol.is_common()),
        is_function: symbol.kind() == SymbolKind::Text,
        is_hidden,
    })
}

pod_struct! {
    /// What follows a symbol's name and its COMDAT group's name in GCC's LTO symbol table.
    struct GccLtoSymbol {
        kind: u8,
        visibility: u8,
        size: [u8; 8],
        slot: [u8; 4],
    }
}

/// GCC's slim LTO objects list their symbols in sections of their own. The source is
/// `parse_table_entry` in GCC's `lto-plugin.c`.
fn gcc_lto_symbols<'a>(file: &object::File<'a>) -> Result<Vec<Symbol<'a>>> {
    let mut symbols = Vec::new();
    for section in file.sections() {
        if !section.name_bytes()?.starts_with(b".gnu.lto_.symtab") {
            continue;
        }

        let mut table = Cursor::new(section.data()?, "GCC's LTO symbol table");
        while let Some(name) = table.c_string() {
            let Some(_group) = table.c_string() else { malformed!("{} is cut short", table.what) };
            let symbol: &GccLtoSymbol = table.read()?;
            let binding = match symbol.kind {
                0 => Binding::Defined,
                1 => Binding::Weak,
                2 => Binding::Undefined,
                3 => Binding::WeakUndefined,
                4 => Binding::Common,
                kind => malformed!("{} has the unknown symbol kind {kind}", table.what),
            };
            let is_hidden = symbol.visibility != 0;
            symbols.push(Symbol { name, binding, is_function: false, is_hidden });
        }
    }
    Ok(symbols)
}
