//! What a registration object holds and does, apart from how any machine spells it.

use super::Host;
use crate::format::entry::{EntryField, EntryLayout, EntryTable};
use crate::format::{nvidia, offload};
use crate::sys::rope::Rope;
use crate::target::OffloadKind;
use bstr::BString;

/// The priority of a constructor that runs before the program's own, which may launch kernels.
pub const EARLY: u16 = 101;
/// This text goes into `.comment`, where linkers leave their names too.
pub const SIGNATURE: &str = concat!("Offload linker: offlink ", env!("CARGO_PKG_VERSION"));
/// The name of the source file in the object's symbols, which is the same as upstream's.
pub const SOURCE_NAME: &str = "offload.wrapper.module";
/// The section for constants that hold pointers.
pub const READ_ONLY: &str = ".data.rel.ro";
pub const WRITABLE: &str = ".data";

pub struct Module<'a> {
    pub image: ImageSection<'a>,
    pub table: Option<EntrySection>,
    pub data: Vec<Data>,
    pub functions: Vec<Function>,
    pub aliases: Vec<Alias>,
    /// The data of other objects that the code refers to. It must be in the same output.
    pub imports: Vec<String>,
}

/// A name by which the program's objects refer to the image, to data or to a function. It is the
/// only kind of global symbol in a module. It is hidden, since each shared library may have it too.
pub struct Alias {
    pub name: BString,
    pub aliasee: String,
}

/// The package: a fat binary, or offload binaries one after another.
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
    /// An integer of `size` bytes.
    Int {
        size: u8,
        value: u64,
    },
    Pointer(Address),
    Null,
    Text(Vec<u8>),
}

#[derive(Clone)]
pub enum Address {
    Symbol(String),
    /// Some bytes into a piece of data, which may be an import.
    Inside {
        symbol: String,
        offset: u64,
    },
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

/// When the loader calls a function, with the priority of that call.
#[derive(Clone, Copy)]
pub enum Hook {
    Constructor(u16),
    Destructor(u16),
}

pub enum Statement {
    Call(Call),
    /// Makes the call unless `variable` holds a null pointer.
    CallIfSet {
        variable: String,
        call: Call,
    },
    /// Calls the function's own first parameter with this argument. It must come first.
    CallParameter(Value),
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
    pub tests: Vec<Test>,
    pub call: Call,
}

/// Holds if these bits of the current entry equal a small number.
#[derive(Clone, Copy)]
pub struct Test {
    pub bits: Bits,
    pub expected: u8,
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

/// A field of an entry, or some of its bits.
#[derive(Clone, Copy)]
pub struct Bits {
    pub field: EntryField,
    pub part: Option<BitRange>,
}

#[derive(Clone, Copy)]
pub struct BitRange {
    pub lowest: u8,
    pub count: u8,
}

impl From<EntryField> for Bits {
    fn from(field: EntryField) -> Self {
        Self { field, part: None }
    }
}

impl BitRange {
    /// The mask that keeps these bits once they are shifted down.
    pub fn mask(self) -> u8 {
        (1 << self.count) - 1
    }
}

impl Module<'_> {
    /// The entries that a function walks, or a pointer refers to.
    pub fn entries(&self) -> &EntrySection {
        self.table.as_ref().expect("a module that uses entries has a table")
    }

    /// The symbol that `address` counts from.
    pub fn symbol_of(&self, address: &Address) -> String {
        match address {
            Address::Symbol(name) | Address::EndOf(name) => name.clone(),
            Address::Inside { symbol, .. } => symbol.clone(),
            Address::Image(_) => self.image.symbol.into(),
            Address::TableStart => self.entries().start_symbol(),
            Address::TableStop => self.entries().stop_symbol(),
        }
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

    pub fn int(value: i64) -> Self {
        Self::Constant(Type::Int, value)
    }

    pub fn symbol(name: &str) -> Self {
        Self::Address(Address::Symbol(name.into()))
    }

    pub fn inside(symbol: &str, offset: u64) -> Self {
        Self::Address(Address::Inside { symbol: symbol.into(), offset })
    }
}

impl DataField {
    pub fn u8(value: u8) -> Self {
        Self::Int { size: 1, value: value.into() }
    }

    pub fn u16(value: u16) -> Self {
        Self::Int { size: 2, value: value.into() }
    }

    pub fn u32(value: u32) -> Self {
        Self::Int { size: 4, value: value.into() }
    }

    pub fn u64(value: u64) -> Self {
        Self::Int { size: 8, value }
    }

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

    /// Linkers may keep it apart from the other objects' pieces of its section if their flags differ.
    pub fn is_in_read_only_section(&self) -> bool {
        self.section == nvidia::RELOCATABLE_SECTION
    }

    pub fn c_string(name: &str, text: &[u8]) -> Self {
        Self::new(name, READ_ONLY, [DataField::Text([text, b"\0"].concat())])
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

    /// The symbol that an ELF linker defines at the start of the section.
    pub fn start_symbol(&self) -> String {
        format!("__start_{}", self.section)
    }

    pub fn stop_symbol(&self) -> String {
        format!("__stop_{}", self.section)
    }
}

impl<'a> ImageSection<'a> {
    /// The section where LLVM's tools look for linked images. The output of `-r` uses
    /// another name, so that no later link takes it for a registration of its own.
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
