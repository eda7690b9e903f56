//! AArch64. `x9` is the scratch register and `x19` the entry. Every function starts with
//! `bti c` (BTI), signs its return address (PAC) and returns to its caller (GCS); processors
//! without those features take the instructions for no-ops.
//!
//! The encodings and the names of their fields are those of the Arm Architecture Reference Manual.

use super::code::{Code, Condition, FrameStep, Isa, Jump, Referent};
use crate::register::module::{Address, Bits};
use gimli::AArch64 as Dwarf;
use gimli::write::CallFrameInstruction::{self, Cfa, CfaOffset, NegateRaState, Offset, Restore};
use object::elf;

pub struct Aarch64;

const GNU_PROPERTY_AARCH64_FEATURE_1_GCS: u32 = 1 << 2;

const FIRST_PARAMETER: u32 = 0;
const RESULT: u32 = 0;
const ARGUMENT_REGISTERS: u32 = 8;
const SCRATCH: u32 = 9;
const ENTRY: u32 = 19;
const SP: u32 = 31;

// The instructions, with zeros for their operands.
const ADD_IMMEDIATE: u32 = 0x9100_0000;
const ADRP: u32 = 0x9000_0000;
const B_ALWAYS: u32 = 0x5400_000e;
const B_HS: u32 = 0x5400_0002;
const B_NE: u32 = 0x5400_0001;
const BL: u32 = 0x9400_0000;
const BLR: u32 = 0xd63f_0000;
const CMP_IMMEDIATE: u32 = 0xf100_001f;
const CMP_REGISTER: u32 = 0xeb00_001f;
const LDR: u32 = 0xf940_0000;
const LDUR: u32 = 0x3840_0000;
const MOV_REGISTER: u32 = 0xaa00_03e0;
const MOVK: u32 = 0xf280_0000;
const MOVZ: u32 = 0xd280_0000;
const STR: u32 = 0xf900_0000;
const UBFM: u32 = 0xd340_0000;

impl Isa for Aarch64 {
    const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
    const POINTER: elf::RelocationType = elf::R_AARCH64_ABS64;
    const RELATIVE_32: elf::RelocationType = elf::R_AARCH64_PREL32;
    const LARGE_SECTION: elf::SectionFlags = elf::SectionFlags(0);
    const HARDENING_PROPERTY: elf::GnuPropertyType = elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND;
    const HARDENING_FEATURES: u32 = elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI
        | elf::GNU_PROPERTY_AARCH64_FEATURE_1_PAC
        | GNU_PROPERTY_AARCH64_FEATURE_1_GCS;

    const RETURN_ADDRESS: gimli::Register = Dwarf::X30;
    const UNWIND_ON_ENTRY: &[CallFrameInstruction] = &[Cfa(Dwarf::SP, 0)];
    const PROLOGUE: &[FrameStep] = &[
        // bti c
        FrameStep { bytes: &[0x5f, 0x24, 0x03, 0xd5], unwind: &[] },
        // paciasp
        FrameStep { bytes: &[0x3f, 0x23, 0x03, 0xd5], unwind: &[NegateRaState] },
        // sub sp, sp, #48, which includes room for two arguments
        FrameStep { bytes: &[0xff, 0xc3, 0x00, 0xd1], unwind: &[CfaOffset(48)] },
        // stp x29, x30, [sp, #16]
        FrameStep {
            bytes: &[0xfd, 0x7b, 0x01, 0xa9],
            unwind: &[Offset(Dwarf::X29, -32), Offset(Dwarf::X30, -24)],
        },
        // str x19, [sp, #32]
        FrameStep { bytes: &[0xf3, 0x13, 0x00, 0xf9], unwind: &[Offset(Dwarf::X19, -16)] },
        // add x29, sp, #16
        FrameStep { bytes: &[0xfd, 0x43, 0x00, 0x91], unwind: &[] },
    ];
    const EPILOGUE: &[FrameStep] = &[
        // ldr x19, [sp, #32]
        FrameStep { bytes: &[0xf3, 0x13, 0x40, 0xf9], unwind: &[Restore(Dwarf::X19)] },
        // ldp x29, x30, [sp, #16]
        FrameStep {
            bytes: &[0xfd, 0x7b, 0x41, 0xa9],
            unwind: &[Restore(Dwarf::X29), Restore(Dwarf::X30)],
        },
        // add sp, sp, #48
        FrameStep { bytes: &[0xff, 0xc3, 0x00, 0x91], unwind: &[CfaOffset(0)] },
        // autiasp
        FrameStep { bytes: &[0xbf, 0x23, 0x03, 0xd5], unwind: &[NegateRaState] },
        // ret
        FrameStep { bytes: &[0xc0, 0x03, 0x5f, 0xd6], unwind: &[] },
    ];

    fn load_address(code: &mut Code, address: &Address) {
        // adrp x9, address
        code.refer(elf::R_AARCH64_ADR_PREL_PG_HI21, Referent::Own(address.clone()), 0);
        push(code, ADRP | rd(SCRATCH));

        // add x9, x9, :lo12:address
        code.refer(elf::R_AARCH64_ADD_ABS_LO12_NC, Referent::Own(address.clone()), 0);
        push(code, ADD_IMMEDIATE | rd(SCRATCH) | rn(SCRATCH));
    }

    fn load_constant(code: &mut Code, value: i64) {
        // movz x9, #lowest
        push(code, MOVZ | rd(SCRATCH) | imm16(value as u16));

        for hw in 1..4 {
            let halfword = (value >> (16 * hw)) as u16;
            if halfword != 0 {
                // movk x9, #halfword, lsl #(16 * hw)
                push(code, MOVK | rd(SCRATCH) | imm16(halfword) | (hw << 21));
            }
        }
    }

    fn load_bits(code: &mut Code, bits: Bits) {
        // ldur x9, [x19, #offset], or its form for a narrower field
        let size = bits.field.size.ilog2() << 30;
        let imm9 = u32::from(bits.field.offset) << 12;
        push(code, LDUR | size | rd(SCRATCH) | rn(ENTRY) | imm9);

        if let Some(part) = bits.part {
            // ubfx x9, x9, #lowest, #count
            let immr = u32::from(part.lowest) << 16;
            let imms = u32::from(part.lowest + part.count - 1) << 10;
            push(code, UBFM | rd(SCRATCH) | rn(SCRATCH) | immr | imms);
        }
    }

    fn dereference(code: &mut Code) {
        // ldr x9, [x9]
        push(code, LDR | rd(SCRATCH) | rn(SCRATCH));
    }

    fn pass(code: &mut Code, index: usize) {
        let index = index as u32;
        if index < ARGUMENT_REGISTERS {
            // mov xINDEX, x9
            push(code, MOV_REGISTER | rd(index) | rm(SCRATCH));
        } else {
            // str x9, [sp, #(8 * slot)]
            let slot = index - ARGUMENT_REGISTERS;
            push(code, STR | rd(SCRATCH) | rn(SP) | imm12(slot));
        }
    }

    fn call(code: &mut Code, callee: &str) {
        code.refer(elf::R_AARCH64_CALL26, Referent::External(callee.into()), 0);
        push(code, BL);
    }

    fn save_parameter(code: &mut Code) {
        // mov x19, x0
        push(code, MOV_REGISTER | rd(ENTRY) | rm(FIRST_PARAMETER));
    }

    fn call_saved_parameter(code: &mut Code) {
        // blr x19
        push(code, BLR | rn(ENTRY));
    }

    fn store_result(code: &mut Code, variable: &Address) {
        Self::load_address(code, variable);
        // str x0, [x9]
        push(code, STR | rd(RESULT) | rn(SCRATCH));
    }

    fn set_entry(code: &mut Code) {
        // mov x19, x9
        push(code, MOV_REGISTER | rd(ENTRY) | rm(SCRATCH));
    }

    fn advance_entry(code: &mut Code, stride: u8) {
        // add x19, x19, #stride
        push(code, ADD_IMMEDIATE | rd(ENTRY) | rn(ENTRY) | imm12(stride.into()));
    }

    fn jump(code: &mut Code, condition: Condition) -> Jump {
        match condition {
            Condition::Always => push(code, B_ALWAYS),
            Condition::Differs(value) => {
                // cmp x9, #value
                push(code, CMP_IMMEDIATE | rn(SCRATCH) | imm12(value.into()));
                push(code, B_NE);
            }
            Condition::PastEnd => {
                // cmp x19, x9
                push(code, CMP_REGISTER | rn(ENTRY) | rm(SCRATCH));
                push(code, B_HS);
            }
        }
        Jump { origin: code.bytes.len() - 4 }
    }

    fn patch(code: &mut Code, jump: Jump, target: usize) {
        let instructions = (target as i32 - jump.origin as i32) / 4;
        let imm19 = (instructions & 0x7ffff) << 5;
        for (byte, bits) in code.bytes[jump.origin..].iter_mut().zip(imm19.to_le_bytes()) {
            *byte |= bits;
        }
    }
}

fn push(code: &mut Code, instruction: u32) {
    code.bytes.extend(instruction.to_le_bytes());
}

/// The register that an instruction writes, or that a store reads.
fn rd(register: u32) -> u32 {
    register
}

/// The first operand, or the base of an address.
fn rn(register: u32) -> u32 {
    register << 5
}

/// The second operand.
fn rm(register: u32) -> u32 {
    register << 16
}

fn imm12(value: u32) -> u32 {
    value << 10
}

fn imm16(value: u16) -> u32 {
    u32::from(value) << 5
}
