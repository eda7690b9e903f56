//! Turns a function into machine code and unwind information, for any instruction set.
//!
//! The code runs once, so it is plain: every function has the same frame, each value passes
//! through one scratch register, and one saved register holds the current entry.

use crate::register::module::{Address, Bits, Call, Case, Function, Module, Statement, Value};
use object::elf;

/// Pointers to the table's bounds, which may be null and so out of an instruction's reach.
pub const START_CELL: &str = ".offload.entries.start";
pub const STOP_CELL: &str = ".offload.entries.stop";

#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub references: Vec<Fixup>,
}

pub struct Fixup {
    pub offset: u64,
    pub r_type: elf::RelocationType,
    pub referent: Referent,
    pub addend: i64,
}

pub enum Referent {
    Own(Address),
    External(String),
}

impl Code {
    /// Asks for a relocation of the bytes that come next.
    pub fn refer(&mut self, r_type: elf::RelocationType, referent: Referent, addend: i64) {
        self.references.push(Fixup { offset: self.bytes.len() as u64, r_type, referent, addend });
    }
}

#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    /// The scratch register differs from this number.
    Differs(u8),
    /// The entry is at or past the scratch register.
    PastEnd,
}

pub trait Isa {
    const ARCHITECTURE: object::Architecture;
    const POINTER: elf::RelocationType;
    const RELATIVE_32: elf::RelocationType;
    /// The flag that has linkers place a section out of the way of code.
    const LARGE_SECTION: elf::SectionFlags;
    /// The GNU property that the code conforms to, and its bits.
    const HARDENING: (elf::GnuPropertyType, u32);
    const PROLOGUE: &[u8];
    const EPILOGUE: &[u8];
    /// DWARF's number for the return address, and the call frame instructions that hold on
    /// entry, that follow the prologue, and that follow the epilogue.
    const RETURN_ADDRESS: u8;
    const FRAME_ON_ENTRY: &[u8];
    const PROLOGUE_FRAME: &[u8];
    const EPILOGUE_FRAME: &[u8];

    fn load_address(code: &mut Code, address: &Address);
    fn load_constant(code: &mut Code, value: i64);
    fn load_bits(code: &mut Code, bits: Bits);
    /// Replaces the scratch register by the pointer that it points to.
    fn dereference(code: &mut Code);
    /// Makes the scratch register argument number `index`.
    fn pass(code: &mut Code, index: usize);
    fn call(code: &mut Code, callee: &str);
    fn store_result(code: &mut Code, variable: &Address);
    fn set_entry(code: &mut Code);
    fn advance_entry(code: &mut Code, stride: u8);
    /// Returns the position to give to `patch`.
    fn jump(code: &mut Code, condition: Condition) -> usize;
    fn patch(code: &mut Code, jump: usize, target: usize);
}

pub fn compile<I: Isa>(function: &Function, module: &Module) -> Code {
    let mut code = Code { bytes: I::PROLOGUE.into(), references: Vec::new() };
    let stride = module.table.as_ref().map_or(0, |table| table.layout.stride);
    for step in &function.body {
        match step {
            Statement::Call(call) => make_call::<I>(&mut code, call),
            Statement::ForEachEntry(cases) => for_each_entry::<I>(&mut code, cases, stride),
        }
    }
    code.bytes.extend(I::EPILOGUE);
    code
}

fn make_call<I: Isa>(code: &mut Code, call: &Call) {
    for (index, arg) in call.args.iter().enumerate() {
        match arg {
            Value::Address(address) => I::load_address(code, address),
            Value::Constant(_, value) => I::load_constant(code, *value),
            Value::Entry(_, bits) => I::load_bits(code, *bits),
            Value::Load(name) => load::<I>(code, name),
        }
        I::pass(code, index);
    }
    I::call(code, &call.callee);
    if let Some(variable) = &call.result {
        I::store_result(code, &Address::Symbol(variable.clone()));
    }
}

fn load<I: Isa>(code: &mut Code, variable: &str) {
    I::load_address(code, &Address::Symbol(variable.into()));
    I::dereference(code);
}

fn for_each_entry<I: Isa>(code: &mut Code, cases: &[Case], stride: u8) {
    let land = |code: &mut Code, jumps: Vec<usize>| {
        let here = code.bytes.len();
        jumps.into_iter().for_each(|jump| I::patch(code, jump, here));
    };
    load::<I>(code, START_CELL);
    I::set_entry(code);
    let head = code.bytes.len();
    load::<I>(code, STOP_CELL);
    let done = I::jump(code, Condition::PastEnd);
    let mut handled = Vec::new();
    for Case { tests, call } in cases {
        let mut failed = Vec::new();
        for &(bits, expected) in tests {
            I::load_bits(code, bits);
            failed.push(I::jump(code, Condition::Differs(expected)));
        }
        make_call::<I>(code, call);
        handled.push(I::jump(code, Condition::Always));
        land(code, failed);
    }
    land(code, handled);
    I::advance_entry(code, stride);
    let again = I::jump(code, Condition::Always);
    I::patch(code, again, head);
    land(code, vec![done]);
}

/// DWARF call frame instructions. Distances count bytes, and saved registers count 8 bytes
/// down from the frame's address.
pub mod cfa {
    pub const ADVANCE: u8 = 0x40;
    pub const OFFSET: u8 = 0x80;
    pub const RESTORE: u8 = 0xc0;
    pub const ADVANCE_4: u8 = 0x04;
    pub const DEFINE: u8 = 0x0c;
    pub const DEFINE_OFFSET: u8 = 0x0e;
    pub const AARCH64_NEGATE_RA_STATE: u8 = 0x2d;
}

/// An `.eh_frame` section: one common entry, then one per function.
pub struct Unwind(pub Code);

impl Unwind {
    pub fn new<I: Isa>() -> Self {
        // ID 0, version 1, "zR", factors 1 and -8, and addresses as 32-bit distances.
        let common = [0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, I::RETURN_ADDRESS, 1, 0x1b];
        let mut unwind = Self(Code::default());
        unwind.add([&common, I::FRAME_ON_ENTRY].concat(), |_| ());
        unwind
    }

    pub fn describe<I: Isa>(&mut self, function: &str, size: usize) {
        let word = |value: usize| (value as u32).to_le_bytes();
        let body = word(size - I::PROLOGUE.len() - I::EPILOGUE.len());
        let back_to_common = word(self.0.bytes.len() + 4);
        let instructions =
            [I::PROLOGUE_FRAME, &[cfa::ADVANCE_4], &body, I::EPILOGUE_FRAME].concat();
        self.add(
            [&back_to_common[..], &word(0), &word(size), &[0], &instructions].concat(),
            |code| {
                code.refer(I::RELATIVE_32, Referent::Own(Address::Symbol(function.into())), 0);
            },
        );
    }

    /// Adds an entry; `at_address` is called where a function's entry has its address.
    fn add(&mut self, mut entry: Vec<u8>, at_address: impl FnOnce(&mut Code)) {
        entry.resize((entry.len() + 4).next_multiple_of(8) - 4, 0);
        self.0.bytes.extend((entry.len() as u32).to_le_bytes().iter().chain(&entry[..4]));
        at_address(&mut self.0);
        self.0.bytes.extend(&entry[4..]);
    }
}
