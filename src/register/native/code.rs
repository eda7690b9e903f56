//! Turns a function into machine code, for any instruction set.
//!
//! The code runs once, so it is plain: every function has the same frame, each value passes
//! through one scratch register, and one saved register holds the current entry.

use crate::register::module::{Address, Bits, Call, Case, Function, Module, Statement, Value};
use gimli::write::CallFrameInstruction;
use object::elf;

/// Pointers to the table's bounds, which may be null and so out of an instruction's reach.
pub const START_CELL: &str = ".offload.entries.start";
pub const STOP_CELL: &str = ".offload.entries.stop";

/// Machine code or data, with the relocations that it needs.
#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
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
        self.fixups.push(Fixup { offset: self.bytes.len() as u64, r_type, referent, addend });
    }

    pub fn push_pointer<I: Isa>(&mut self, address: Address) {
        self.align(8);
        self.refer(I::POINTER, Referent::Own(address), 0);
        self.bytes.extend([0; 8]);
    }

    pub fn align(&mut self, alignment: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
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

/// A jump whose target is not known yet.
pub struct Jump {
    /// The offset that the machine counts the jump's distance from.
    pub origin: usize,
}

/// An instruction of the prologue or the epilogue, and what it changes for an unwinder.
pub struct FrameStep {
    pub bytes: &'static [u8],
    pub unwind: &'static [CallFrameInstruction],
}

/// An instruction set, and the ELF ABI that goes with it.
pub trait Isa {
    const ARCHITECTURE: object::Architecture;
    /// The relocation of a pointer.
    const POINTER: elf::RelocationType;
    /// The relocation of a 32-bit distance from its own place.
    const RELATIVE_32: elf::RelocationType;
    /// The flag that has linkers place a section out of the way of code.
    const LARGE_SECTION: elf::SectionFlags;
    /// The GNU property that lists hardening features, and those that the code conforms to.
    const HARDENING_PROPERTY: elf::GnuPropertyType;
    const HARDENING_FEATURES: u32;

    const RETURN_ADDRESS: gimli::Register;
    /// The unwind rules that hold at a function's first instruction.
    const UNWIND_ON_ENTRY: &[CallFrameInstruction];
    const PROLOGUE: &[FrameStep];
    const EPILOGUE: &[FrameStep];

    // These three load into the scratch register.
    fn load_address(code: &mut Code, address: &Address);
    fn load_constant(code: &mut Code, value: i64);
    fn load_bits(code: &mut Code, bits: Bits);

    /// Replaces the scratch register by the pointer that it points to.
    fn dereference(code: &mut Code);
    /// Makes the scratch register argument number `index`.
    fn pass(code: &mut Code, index: usize);
    fn call(code: &mut Code, callee: &str);
    /// Saves the function's first parameter where the current entry would be.
    fn save_parameter(code: &mut Code);
    fn call_saved_parameter(code: &mut Code);
    /// Stores what the last call returned.
    fn store_result(code: &mut Code, variable: &Address);
    /// Makes the scratch register the current entry.
    fn set_entry(code: &mut Code);
    fn advance_entry(code: &mut Code, stride: u8);
    fn jump(code: &mut Code, condition: Condition) -> Jump;
    /// Makes `jump` go to the offset `target`.
    fn patch(code: &mut Code, jump: Jump, target: usize);
}

pub fn compile<I: Isa>(function: &Function, module: &Module) -> Code {
    let mut code = Code::default();
    for step in I::PROLOGUE {
        code.bytes.extend(step.bytes);
    }

    for statement in &function.body {
        match statement {
            Statement::Call(call) => make_call::<I>(&mut code, call),
            Statement::CallIfSet { variable, call } => call_if_set::<I>(&mut code, variable, call),
            Statement::CallParameter(arg) => call_parameter::<I>(&mut code, arg),
            Statement::ForEachEntry(cases) => {
                for_each_entry::<I>(&mut code, cases, module.entries().layout.stride);
            }
        }
    }

    for step in I::EPILOGUE {
        code.bytes.extend(step.bytes);
    }
    code
}

fn make_call<I: Isa>(code: &mut Code, call: &Call) {
    for (index, arg) in call.args.iter().enumerate() {
        load::<I>(code, arg);
        I::pass(code, index);
    }

    I::call(code, &call.callee);
    if let Some(variable) = &call.result {
        I::store_result(code, &Address::Symbol(variable.clone()));
    }
}

fn call_if_set<I: Isa>(code: &mut Code, variable: &str, call: &Call) {
    load_variable::<I>(code, variable);
    let to_call = I::jump(code, Condition::Differs(0));
    let to_end = I::jump(code, Condition::Always);

    land::<I>(code, [to_call]);
    make_call::<I>(code, call);
    land::<I>(code, [to_end]);
}

fn call_parameter<I: Isa>(code: &mut Code, arg: &Value) {
    I::save_parameter(code);
    load::<I>(code, arg);
    I::pass(code, 0);
    I::call_saved_parameter(code);
}

fn load<I: Isa>(code: &mut Code, value: &Value) {
    match value {
        Value::Address(address) => I::load_address(code, address),
        Value::Constant(_, value) => I::load_constant(code, *value),
        Value::Entry(_, bits) => I::load_bits(code, *bits),
        Value::Load(name) => load_variable::<I>(code, name),
    }
}

fn load_variable<I: Isa>(code: &mut Code, variable: &str) {
    I::load_address(code, &Address::Symbol(variable.into()));
    I::dereference(code);
}

/// ```c
/// for (entry = start; entry < stop; entry += stride)
///   if (tests) call; else if (tests) call; ...
/// ```
fn for_each_entry<I: Isa>(code: &mut Code, cases: &[Case], stride: u8) {
    load_variable::<I>(code, START_CELL);
    I::set_entry(code);

    let loop_head = code.bytes.len();
    load_variable::<I>(code, STOP_CELL);
    let to_end = I::jump(code, Condition::PastEnd);

    let mut to_next_entry = Vec::new();
    for case in cases {
        let mut to_next_case = Vec::new();
        for test in &case.tests {
            I::load_bits(code, test.bits);
            to_next_case.push(I::jump(code, Condition::Differs(test.expected)));
        }
        make_call::<I>(code, &case.call);
        to_next_entry.push(I::jump(code, Condition::Always));
        land::<I>(code, to_next_case);
    }

    land::<I>(code, to_next_entry);
    I::advance_entry(code, stride);
    let to_head = I::jump(code, Condition::Always);
    I::patch(code, to_head, loop_head);

    land::<I>(code, [to_end]);
}

/// Makes `jumps` go to the instruction that comes next.
fn land<I: Isa>(code: &mut Code, jumps: impl IntoIterator<Item = Jump>) {
    let target = code.bytes.len();
    for jump in jumps {
        I::patch(code, jump, target);
    }
}
