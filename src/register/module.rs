//! What a registration object holds and does, apart from how any machine spells it.

use super::Host;
use crate::format::entry::{self, EntryLayout, EntryTable};
use crate::format::offload;
use crate::sys::rope::Rope;
use crate::target::OffloadKind;

/// Before the program's own constructors, which may launch kernels.
pub const EARLY: u16 = 101;
/// Goes into `.comment`, where linkers leave their names too.
pub const SIGNATURE: &str = concat!("Offload linker: offlink ", env!("CARGO_PKG_VERSION"));
pub const READ_ONLY: &str = ".data.rel.ro";

pub struct Module<'a> {
    pub image: ImageSection<'a>,
    pub table: Option<EntrySection>,
    pub data: Vec<Data>,
    pub functions: Vec<Function>,
}

pub struct ImageSection<'a> {
    pub symbol: &'static str,
    pub section: &'static str,
    pub alignment: u64,
    pub is_large: bool,
    pub contents: &'a Rope,
}

/// The compiler's entries, which the linker gathers from all objects.
pub struct EntrySection {
    pub section: &'static str,
    pub layout: EntryLayout,
}

/// A C structure: each field has its natural alignment.
pub struct Data {
    pub name: String,
    pub section: &'static str,
    pub fields: Vec<DataField>,
}

pub enum DataField {
    Int { size: u8, value: u64 },
    Pointer(Address),
    Null,
    Text(Vec<u8>),
}

#[derive(Clone)]
pub enum Address {
    Symbol(String),
    /// Just past a piece of data.
    EndOf(String),
    /// An offset in the image section. Only data may hold one: code cannot reach past 2 GB.
    Image(u64),
    TableStart,
    TableStop,
}

pub struct Function {
    pub name: String,
    pub hook: Option<Hook>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy)]
pub enum Hook {
    Constructor(u16),
    Destructor(u16),
}

pub enum Statement {
    Call(Call),
    /// For each entry, makes the call of the first case whose tests all hold.
    ForEachEntry(Vec<Case>),
}

pub struct Call {
    pub callee: String,
    pub args: Vec<Value>,
    /// The variable that gets the pointer which the callee returns.
    pub result: Option<String>,
}

pub struct Case {
    /// Bits of the entry, and the small number that they must equal.
    pub tests: Vec<(Bits, u8)>,
    pub call: Call,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Pointer,
    Int,
    /// `size_t`.
    Size,
}

#[derive(Clone)]
pub enum Value {
    Address(Address),
    /// The pointer in a variable.
    Load(String),
    Constant(Type, i64),
    /// Part of the current entry.
    Entry(Type, Bits),
}

#[derive(Clone, Copy)]
pub struct Bits {
    pub field: entry::EntryField,
    /// The lowest bit and the count, if not the whole field.
    pub part: Option<(u8, u8)>,
}

impl From<entry::EntryField> for Bits {
    fn from(field: entry::EntryField) -> Self {
        Self { field, part: None }
    }
}

impl Call {
    pub fn new(callee: impl Into<String>, args: impl IntoIterator<Item = Value>) -> Self {
        Self { callee: callee.into(), args: args.into_iter().collect(), result: None }
    }

    /// Unlike a destructor, an exit handler runs after those that the program installs later,
    /// and before the runtime's own static objects go.
    pub fn at_exit(function: &str) -> Self {
        Self::new("atexit", [Value::symbol(function)])
    }
}

impl Value {
    pub const NULL: Self = Self::Constant(Type::Pointer, 0);

    pub fn symbol(name: &str) -> Self {
        Self::Address(Address::Symbol(name.into()))
    }
}

impl DataField {
    pub fn symbol(name: &str) -> Self {
        Self::Pointer(Address::Symbol(name.into()))
    }
}

impl Data {
    pub fn new(
        name: &str,
        section: &'static str,
        fields: impl IntoIterator<Item = DataField>,
    ) -> Self {
        Self { name: name.into(), section, fields: fields.into_iter().collect() }
    }
}

impl Function {
    pub fn calling(name: &str, hook: Option<Hook>, calls: impl IntoIterator<Item = Call>) -> Self {
        Self { name: name.into(), hook, body: calls.into_iter().map(Statement::Call).collect() }
    }
}

impl EntrySection {
    pub fn new(kind: OffloadKind, host: &Host) -> Self {
        let layout = EntryLayout::new(host.llvm_version, host.triple.pointer_size());
        Self { section: EntryTable::new(kind, host.llvm_version).section(), layout }
    }
}

impl<'a> ImageSection<'a> {
    /// The section where LLVM's tools look for linked images. A finished relocatable object
    /// uses another name, so that no later link takes it for a registration of its own.
    pub fn offloading(symbol: &'static str, contents: &'a Rope, host: &Host) -> Self {
        let section =
            if host.is_relocatable { offload::RELOCATABLE_SECTION } else { offload::SECTION };
        Self {
            symbol,
            section,
            alignment: offload::ALIGNMENT,
            is_large: host.has_large_sections,
            contents,
        }
    }
}
