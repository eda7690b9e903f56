//! What every linker's rule starts from: the order of the inputs, and their symbols.

use crate::args::CommandLine;
use crate::format::Magic;
use crate::format::elf::Dynamic;
use crate::format::script::{Assignment, SymbolStatement};
use crate::format::symbols::{GCC_LTO_MARKER, Symbol};
use crate::inputs::{InputStep, Inputs, Object, ObjectId, StatementOrigin};
use crate::select::libcalls::is_libcall;
use crate::sys::scheduler::Scheduler;
use anyhow::Result;
use bstr::ByteSlice;
use foldhash::HashMap;

pub const DEFAULT_ENTRY: &[u8] = b"_start";

pub struct ResolverInput<'a> {
    pub line: &'a CommandLine,
    pub steps: &'a [InputStep],
    /// The global symbols of each object, in the order of its symbol table.
    pub symbols: Vec<Vec<Symbol<'a>>>,
    /// For each object, whether it holds IR, which the linker compiles once it has chosen members.
    pub is_ir: Vec<bool>,
    pub shared_libraries: HashMap<ObjectId, SharedLibrary<'a>>,
    pub wrapped: Vec<WrappedSymbol<'a>>,
}

pub struct SharedLibrary<'a> {
    /// The name by which others depend on the library: its `DT_SONAME`, or else its file's.
    pub name: &'a [u8],
    /// Its `DT_NEEDED` entries.
    pub needed: Vec<&'a [u8]>,
}

/// `--wrap=name` sends references to `name` to `wrapper`, and references to `real` to `name`.
pub struct WrappedSymbol<'a> {
    pub name: &'a [u8],
    pub wrapper: Vec<u8>,
    pub real: Vec<u8>,
}

impl<'a> ResolverInput<'a> {
    pub fn read(inputs: &'a Inputs, line: &'a CommandLine, scheduler: &Scheduler) -> Result<Self> {
        let symbols = scheduler.map(&inputs.objects, Object::symbols);
        let symbols: Vec<_> = symbols.into_iter().collect::<Result<_>>()?;

        let mut is_ir = Vec::with_capacity(symbols.len());
        for (object, symbols) in inputs.objects.iter().zip(&symbols) {
            let is_gcc_ir = symbols.first().is_some_and(|symbol| symbol.name == GCC_LTO_MARKER);
            is_ir.push(object.magic == Magic::Bitcode || is_gcc_ir);
        }

        let mut shared_libraries = HashMap::default();
        for step in &inputs.steps {
            if let InputStep::Shared { id, .. } = step {
                let object = &inputs.objects[*id];
                shared_libraries.entry(*id).or_insert_with(|| SharedLibrary::read(object));
            }
        }

        Ok(Self {
            line,
            steps: &inputs.steps,
            symbols,
            is_ir,
            shared_libraries,
            wrapped: line.symbols.wrapped.iter().map(|name| WrappedSymbol::new(name)).collect(),
        })
    }

    pub fn object_count(&self) -> usize {
        self.symbols.len()
    }

    /// The symbols that an object defines, common symbols included.
    pub fn definitions(&self, id: ObjectId) -> impl Iterator<Item = &Symbol<'a>> {
        self.symbols[id].iter().filter(|symbol| symbol.binding.defines())
    }

    /// Whether any of the objects that are linked holds IR.
    pub fn needs_lto(&self, is_linked: &[bool]) -> bool {
        self.is_ir.iter().zip(is_linked).any(|(is_ir, is_linked)| *is_ir && *is_linked)
    }

    /// The libcalls that the objects which are not yet linked could serve.
    pub fn offered_libcalls(&self, is_linked: &[bool]) -> Vec<&'a [u8]> {
        let unlinked = (0..self.object_count()).filter(|&id| !is_linked[id]);
        let names = unlinked.flat_map(|id| self.definitions(id)).map(|symbol| symbol.name);
        names.filter(|name| is_libcall(name)).collect()
    }

    /// What linker scripts and `--defsym` say about symbols, in order.
    pub fn statements(&self) -> impl Iterator<Item = (&'a SymbolStatement, StatementOrigin)> {
        self.steps.iter().filter_map(|step| match step {
            InputStep::Symbol(statement, origin) => Some((statement, *origin)),
            _ => None,
        })
    }

    pub fn assignments(&self) -> impl Iterator<Item = (&'a Assignment, StatementOrigin)> {
        self.statements().filter_map(|(statement, origin)| match statement {
            SymbolStatement::Assignment(assignment) => Some((assignment, origin)),
            _ => None,
        })
    }

    /// What the last `ENTRY` names in the scripts of these `origins`.
    pub fn script_entry(&self, origins: &[StatementOrigin]) -> Option<&'a [u8]> {
        let mut entry = None;
        for (statement, origin) in self.statements() {
            if let SymbolStatement::Entry(name) = statement
                && origins.contains(&origin)
            {
                entry = Some(name.as_slice());
            }
        }
        entry
    }

    /// The defined symbols that `--undefined-glob` matches. A bad pattern is the linker's to report.
    pub fn symbols_by_pattern(&self) -> Vec<&'a [u8]> {
        let mut names = Vec::new();
        for pattern in &self.line.symbols.undefined_patterns {
            let Ok(pattern) = glob::Pattern::new(&pattern.to_str_lossy()) else { continue };
            for symbol in (0..self.object_count()).flat_map(|id| self.definitions(id)) {
                if pattern.matches(&symbol.name.to_str_lossy()) {
                    names.push(symbol.name);
                }
            }
        }
        names
    }

    /// The symbol that an undefined reference to `name` ends up at, once `--wrap` is applied.
    pub fn after_wrap(&'a self, name: &'a [u8]) -> &'a [u8] {
        for wrapped in &self.wrapped {
            if name == wrapped.name {
                return &wrapped.wrapper;
            }
            if name == wrapped.real {
                return wrapped.name;
            }
        }
        name
    }
}

impl<'a> SharedLibrary<'a> {
    /// A damaged dynamic section counts as an empty one, since it is the linker's to report.
    fn read(object: &'a Object) -> Self {
        let bytes = object.bytes().unwrap_or_default();
        let dynamic = Dynamic::parse(bytes).unwrap_or_default();
        let file_name = object.file.file_name().unwrap_or_default().as_encoded_bytes();
        Self { name: dynamic.soname.unwrap_or(file_name), needed: dynamic.needed }
    }
}

impl<'a> WrappedSymbol<'a> {
    pub fn new(name: &'a [u8]) -> Self {
        Self { name, wrapper: [b"__wrap_", name].concat(), real: [b"__real_", name].concat() }
    }
}
