//! lld: an archive's symbols stay in the table as lazy symbols, so a later reference still
//! extracts a member. Of several lazy definitions, the first counts.
//!
//! The functions named below are those of lld 19.1.7, in `lld/ELF/`.

use super::Extracted;
use super::input::{DEFAULT_ENTRY, ResolverInput};
use crate::format::script::SymbolStatement;
use crate::format::symbols::Binding;
use crate::inputs::{InputStep, ObjectId, StatementOrigin};
use crate::select::Reason;
use foldhash::HashMap;

/// lld's `Symbol::Kind`.
#[derive(Clone, Copy, Default, PartialEq)]
enum LldSymbolKind {
    #[default]
    Placeholder,
    Undefined,
    /// This archive member would define the symbol.
    Lazy(ObjectId),
    Shared,
    Common,
    Defined,
}

/// An entry of the linker's global symbol table.
#[derive(Default)]
struct LldSymbol {
    kind: LldSymbolKind,
    /// The object whose reference left the symbol undefined; `None` for the command line.
    needed_by: Option<ObjectId>,
    is_weak: bool,
    is_hidden: bool,
    /// Something other than a shared library refers to the symbol.
    is_referenced: bool,
}

#[derive(Clone, Copy)]
struct LldReference<'a> {
    name: &'a [u8],
    /// The object that has the reference; `None` for the command line.
    by: Option<ObjectId>,
    is_weak: bool,
    is_hidden: bool,
    is_from_shared_library: bool,
}

struct LldResolver<'a> {
    input: &'a ResolverInput<'a>,
    table: HashMap<&'a [u8], LldSymbol>,
    /// The references still to resolve. lld recurses into a member as it extracts it, and this
    /// stack gives the same order for a chain of any length.
    pending: Vec<LldReference<'a>>,
    is_loaded: Vec<bool>,
    extracted: Extracted,
}

/// The order is that of `LinkerDriver::link`.
pub fn resolve(input: &ResolverInput) -> Extracted {
    let mut resolver = LldResolver {
        input,
        table: HashMap::default(),
        pending: Vec::new(),
        is_loaded: vec![false; input.object_count()],
        extracted: vec![None; input.object_count()],
    };

    // lld reads every script before it resolves a symbol, so `EXTERN` is the same as `-u`.
    for name in &input.line.symbols.undefined {
        resolver.require(name);
    }
    for (statement, _) in input.statements() {
        if let SymbolStatement::Extern(name) = statement {
            resolver.require(name);
        }
    }
    for step in input.steps {
        resolver.run_step(step);
    }

    // lld looks for the rest only when it has read every file.
    if let Some(name) = entry_symbol(input) {
        resolver.require(name);
    }
    for name in input.symbols_by_pattern() {
        resolver.require(name);
    }
    resolver.require_script_references();
    resolver.require_libcalls();
    resolver.require_wrapped_symbols();

    resolver.extracted
}

fn entry_symbol<'a>(input: &ResolverInput<'a>) -> Option<&'a [u8]> {
    let scripts = [StatementOrigin::MainScript, StatementOrigin::ImplicitScript];
    match input.line.symbols.entry.as_deref().or(input.script_entry(&scripts)) {
        None if !input.line.relocatable => Some(DEFAULT_ENTRY),
        named => named,
    }
}

impl<'a> LldResolver<'a> {
    fn run_step(&mut self, step: &InputStep) {
        match step {
            InputStep::Object(id) => self.load_object(*id),
            InputStep::WholeArchive(members) => {
                for member in members.clone() {
                    self.load_object(member);
                }
            }
            InputStep::Lazy(members) => {
                for member in members.clone() {
                    self.add_lazy_symbols(member);
                }
            }
            InputStep::Shared { id, .. } => self.load_shared_library(*id),
            InputStep::StartGroup | InputStep::EndGroup | InputStep::Symbol(..) => {}
        }
    }

    /// Follows `LinkerScript::addScriptReferencedSymbolsToSymTable`. The expression of a `PROVIDE`
    /// counts only if the link knows its symbol, and no object defines that.
    fn require_script_references(&mut self) {
        let assignments = self.input.assignments().map(|(assignment, _)| assignment);
        let (mut provided, mut active): (Vec<_>, Vec<_>) =
            assignments.partition(|assignment| assignment.is_provided);

        loop {
            for name in active.iter().flat_map(|assignment| &assignment.references) {
                self.require(name);
            }
            (active, provided) = provided
                .into_iter()
                .partition(|assignment| self.lacks_definition(&assignment.name));
            if active.is_empty() {
                return;
            }
        }
    }

    fn lacks_definition(&self, name: &[u8]) -> bool {
        let Some(global) = self.table.get(name) else { return false };
        !matches!(global.kind, LldSymbolKind::Defined | LldSymbolKind::Common)
    }

    /// Resolves a strong reference from the command line or a script.
    fn require(&mut self, name: &'a [u8]) {
        self.resolve_now(LldReference::from_command_line(name));
    }

    /// lld extracts every bitcode member that defines a libcall before LTO (`handleLibcall`), and
    /// any other if the compiled code calls it.
    fn require_libcalls(&mut self) {
        if !self.input.needs_lto(&self.is_loaded) {
            return;
        }
        for name in self.input.offered_libcalls(&self.is_loaded) {
            if let Some(global) = self.table.get(name)
                && let LldSymbolKind::Lazy(member) = global.kind
            {
                self.extracted[member] = Some(Reason::libcall(name));
                self.load_object(member);
            }
        }
    }

    /// Follows `addWrappedSymbols`. Unlike the other linkers, lld resolves the original names
    /// first, and then adds a reference to the wrapper of each wrapped symbol that it has seen.
    fn require_wrapped_symbols(&mut self) {
        for wrapped in &self.input.wrapped {
            let Some(original) = self.table.get(wrapped.name) else { continue };
            let reference = LldReference::from_command_line(&wrapped.wrapper);
            self.resolve_now(LldReference { is_weak: original.is_weak, ..reference });

            if let Some(real) = self.table.get(wrapped.real.as_slice()) {
                let reference = LldReference::from_command_line(wrapped.name);
                self.resolve_now(LldReference { is_weak: real.is_weak, ..reference });
            }
        }
    }

    fn load_object(&mut self, id: ObjectId) {
        self.add_symbols(id);
        self.resolve_pending();
    }

    /// Adds an object's definitions at once, and leaves its references for afterwards, as
    /// `ObjFile::initializeSymbols` does.
    fn add_symbols(&mut self, id: ObjectId) {
        if self.is_loaded[id] {
            return;
        }
        self.is_loaded[id] = true;

        // We go backwards, so that the first reference ends up on top of the stack.
        for symbol in self.input.symbols[id].iter().rev() {
            if symbol.binding.defines() {
                self.table.entry(symbol.name).or_default().define(symbol.binding);
            } else {
                self.pending.push(LldReference {
                    name: symbol.name,
                    by: Some(id),
                    is_weak: symbol.binding == Binding::WeakUndefined,
                    is_hidden: symbol.is_hidden,
                    is_from_shared_library: false,
                });
            }
        }
    }

    /// Follows `ObjFile::parseLazy` and `Symbol::resolve(const LazySymbol &)`.
    fn add_lazy_symbols(&mut self, member: ObjectId) {
        let input = self.input;
        for symbol in input.definitions(member) {
            if self.is_loaded[member] {
                return;
            }

            let global = self.table.entry(symbol.name).or_default();
            let should_extract = match global.kind {
                LldSymbolKind::Undefined => !global.is_weak,
                LldSymbolKind::Common => {
                    input.line.symbols.fortran_common && symbol.binding == Binding::Defined
                }
                _ => false,
            };

            if should_extract {
                let reason = Reason::Host { symbol: symbol.name.into(), by: global.needed_by };
                self.extracted[member] = Some(reason);
                self.load_object(member);
            } else if matches!(global.kind, LldSymbolKind::Placeholder | LldSymbolKind::Undefined) {
                global.kind = LldSymbolKind::Lazy(member);
            }
        }
    }

    /// Follows `SharedFile::parse`. `--as-needed` has no bearing on the symbols.
    fn load_shared_library(&mut self, id: ObjectId) {
        if self.is_loaded[id] {
            return;
        }
        self.is_loaded[id] = true;

        for symbol in &self.input.symbols[id] {
            if symbol.binding.defines() {
                self.table.entry(symbol.name).or_default().define_shared(symbol.binding);
            } else {
                self.resolve_now(LldReference {
                    name: symbol.name,
                    by: Some(id),
                    is_weak: symbol.binding == Binding::WeakUndefined,
                    is_hidden: false,
                    is_from_shared_library: true,
                });
            }
        }
    }

    fn resolve_now(&mut self, reference: LldReference<'a>) {
        self.pending.push(reference);
        self.resolve_pending();
    }

    fn resolve_pending(&mut self) {
        while let Some(reference) = self.pending.pop() {
            let global = self.table.entry(reference.name).or_default();
            if let Some(member) = global.add_reference(&reference)
                && !self.is_loaded[member]
            {
                let reason = Reason::Host { symbol: reference.name.into(), by: reference.by };
                self.extracted[member] = Some(reason);
                self.add_symbols(member);
            }
        }
    }
}

impl LldSymbol {
    /// Follows `Symbol::resolve` for a `Defined` and for a `CommonSymbol`: a strong definition
    /// wins over a common symbol, which wins over a weak definition.
    fn define(&mut self, binding: Binding) {
        if self.kind == LldSymbolKind::Defined && !self.is_weak {
            return;
        }

        let stays_common = self.kind == LldSymbolKind::Common && binding == Binding::Weak;
        if binding == Binding::Common || stays_common {
            self.kind = LldSymbolKind::Common;
            self.is_weak = false;
        } else {
            self.kind = LldSymbolKind::Defined;
            self.is_weak = binding == Binding::Weak;
        }
    }

    /// Follows `Symbol::resolve(const SharedSymbol &)`. A shared library's definition replaces
    /// a lazy one, but cannot satisfy a hidden reference.
    fn define_shared(&mut self, binding: Binding) {
        match self.kind {
            LldSymbolKind::Placeholder => {
                self.kind = LldSymbolKind::Shared;
                self.is_weak = binding == Binding::Weak;
            }
            LldSymbolKind::Undefined | LldSymbolKind::Lazy(_) if !self.is_hidden => {
                self.kind = LldSymbolKind::Shared;
            }
            _ => {}
        }
    }

    /// Follows `Symbol::resolve(const Undefined &)`, and returns the member to extract.
    fn add_reference(&mut self, reference: &LldReference) -> Option<ObjectId> {
        let was_referenced = self.is_referenced;
        self.is_referenced |= !reference.is_from_shared_library;
        self.is_hidden |= reference.is_hidden;

        match self.kind {
            LldSymbolKind::Lazy(_) if reference.is_weak => self.is_weak = true,
            LldSymbolKind::Lazy(member) => return Some(member),
            LldSymbolKind::Placeholder => self.make_undefined(reference),
            LldSymbolKind::Shared if self.is_hidden => self.make_undefined(reference),
            // A shared library's reference has no say in the binding.
            _ if reference.is_from_shared_library => {}
            // The symbol is weak if every object's reference is weak.
            LldSymbolKind::Undefined | LldSymbolKind::Shared => {
                if !reference.is_weak || !was_referenced {
                    if self.is_weak {
                        self.needed_by = reference.by;
                    }
                    self.is_weak = reference.is_weak;
                }
            }
            LldSymbolKind::Common | LldSymbolKind::Defined => {}
        }
        None
    }

    fn make_undefined(&mut self, reference: &LldReference) {
        self.kind = LldSymbolKind::Undefined;
        self.is_weak = reference.is_weak;
        self.needed_by = reference.by;
    }
}

impl<'a> LldReference<'a> {
    fn from_command_line(name: &'a [u8]) -> Self {
        Self { name, by: None, is_weak: false, is_hidden: false, is_from_shared_library: false }
    }
}
