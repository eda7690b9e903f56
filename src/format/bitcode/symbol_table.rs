//! The table from which a linker learns a bitcode file's symbols without reading its modules.
//! The source is LLVM's `Object/IRSymtab.h`.

use crate::format::symbol::{Binding, Symbol};
use crate::format::{Cursor, Result, pod_struct, slice};
use object::{LittleEndian as LE, U32};

const WHAT: &str = "the bitcode's symbol table";

// The bits of a symbol's flags.
const VISIBILITY: u32 = 0b11;
const UNDEFINED: u32 = 1 << 3;
const WEAK: u32 = 1 << 4;
const COMMON: u32 = 1 << 5;
const GLOBAL: u32 = 1 << 10;
const FORMAT_SPECIFIC: u32 = 1 << 11;
const EXECUTABLE: u32 = 1 << 13;

pod_struct! {
    /// Some bytes of the string table, or an array in the symbol table.
    struct Span {
        offset: U32<LE>,
        count: U32<LE>,
    }
}

pod_struct! {
    /// The start of the table.
    struct Header {
        version: U32<LE>,
        producer: Span,
        modules: Span,
        comdats: Span,
        symbols: Span,
        uncommons: Span,
        target_triple: Span,
        source_file_name: Span,
        coff_linker_options: Span,
        dependent_libraries: Span,
    }
}

pod_struct! {
    struct TableSymbol {
        name: Span,
        ir_name: Span,
        comdat_index: U32<LE>,
        flags: U32<LE>,
    }
}

/// The global symbols in `table`, whose names are in `strings`.
pub fn parse<'a>(table: &[u8], strings: &'a [u8]) -> Result<Vec<Symbol<'a>>> {
    let header: &Header = Cursor::new(table, WHAT).read()?;
    let mut records =
        Cursor::new(header.symbols.within(table, size_of::<TableSymbol>(), WHAT)?, WHAT);

    let mut symbols = Vec::new();
    while !records.rest.is_empty() {
        let symbol: &TableSymbol = records.read()?;
        let name = symbol.name.within(strings, 1, "a symbol's name")?;
        if symbol.has(GLOBAL) && !symbol.has(FORMAT_SPECIFIC) {
            symbols.push(Symbol {
                name,
                binding: Binding::new(symbol.has(UNDEFINED), symbol.has(WEAK), symbol.has(COMMON)),
                is_function: symbol.has(EXECUTABLE),
                is_hidden: symbol.has(VISIBILITY),
            });
        }
    }
    Ok(symbols)
}

pub fn has_dependent_libraries(table: &[u8]) -> Result<bool> {
    let header: &Header = Cursor::new(table, WHAT).read()?;
    Ok(header.dependent_libraries.count.get(LE) != 0)
}

impl Span {
    fn within<'a>(&self, bytes: &'a [u8], element_size: usize, what: &str) -> Result<&'a [u8]> {
        let size = u64::from(self.count.get(LE)) * element_size as u64;
        slice(bytes, self.offset.get(LE).into(), size, what)
    }
}

impl TableSymbol {
    fn has(&self, flag: u32) -> bool {
        self.flags.get(LE) & flag != 0
    }
}
