//! What every linker's rule starts from: the order of the inputs, and their symbols.

use crate::args::SymbolOptions;
use crate::format::elf::Dynamic;
use crate::format::symbols::Symbol;
use crate::inputs::{InputStep, Inputs, Object, ObjectId};
use crate::sys::scheduler::Scheduler;
use anyhow::Result;
use foldhash::HashMap;

pub struct ResolverInput<'a> {
    pub options: &'a SymbolOptions,
    pub steps: &'a [InputStep],
    /// The global symbols of each object, in the order of its symbol table.
    pub symbols: Vec<Vec<Symbol<'a>>>,
    pub shared_libraries: HashMap<ObjectId, SharedLibrary<'a>>,
    pub wrapped: Vec<WrappedSymbol<'a>>,
    /// What a linker script's `ENTRY` names.
    pub script_entry: Option<&'a [u8]>,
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
    pub fn read(
        inputs: &'a Inputs,
        options: &'a SymbolOptions,
        scheduler: &Scheduler,
    ) -> Result<Self> {
        let symbols = scheduler.map(&inputs.objects, Object::symbols);
        let symbols = symbols.into_iter().collect::<Result<_>>()?;

        let mut shared_libraries = HashMap::default();
        for step in &inputs.steps {
            if let InputStep::Shared { id, .. } = step {
                let object = &inputs.objects[*id];
                shared_libraries.entry(*id).or_insert_with(|| SharedLibrary::read(object));
            }
        }

        Ok(Self {
            options,
            steps: &inputs.steps,
            symbols,
            shared_libraries,
            wrapped: options.wrapped.iter().map(|name| WrappedSymbol::new(name)).collect(),
            script_entry: inputs.entry.as_deref(),
        })
    }

    pub fn object_count(&self) -> usize {
        self.symbols.len()
    }

    /// The symbols that an object defines, common symbols included.
    pub fn definitions(&self, id: ObjectId) -> impl Iterator<Item = &Symbol<'a>> {
        self.symbols[id].iter().filter(|symbol| symbol.binding.defines())
    }

    /// The entry point, which counts as an undefined symbol. `-e` wins over a script's `ENTRY`.
    pub fn entry(&self) -> Option<&'a [u8]> {
        match self.options.entry.as_deref().or(self.script_entry) {
            Some(name) => Some(name),
            None if self.options.no_default_entry => None,
            None => Some(b"_start"),
        }
    }

    /// The symbols that linker scripts and `--defsym` refer to.
    pub fn script_references(&self) -> impl Iterator<Item = &'a [u8]> {
        self.steps.iter().filter_map(|step| match step {
            InputStep::Reference(name) => Some(name.as_slice()),
            _ => None,
        })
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
