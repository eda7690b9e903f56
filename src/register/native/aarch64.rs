//! AArch64. `x9` is the scratch register and `x19` the entry. Every function starts with
//! `bti c` (BTI), signs its return address (PAC) and returns to its caller (GCS); processors
//! without those features take the instructions for no-ops.

use super::code::{Code, Condition, Isa, Referent, cfa};
use crate::register::module::{Address, Bits};
use object::elf;

pub struct Aarch64;

const SCRATCH: u32 = 9;
const ENTRY: u32 = 19;
const SP: u32 = 31;

impl Isa for Aarch64 {
    const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
    const POINTER: elf::RelocationType = elf::R_AARCH64_ABS64;
    const RELATIVE_32: elf::RelocationType = elf::R_AARCH64_PREL32;
    const LARGE_SECTION: elf::SectionFlags = elf::SectionFlags(0);
    /// BTI, PAC and GCS.
    const HARDENING: (elf::GnuPropertyType, u32) = (elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, 0b111);

    const PROLOGUE: &[u8] = &[
        0x5f, 0x24, 0x03, 0xd5, // bti c
        0x3f, 0x23, 0x03, 0xd5, // paciasp
        0xff, 0xc3, 0x00, 0xd1, // sub sp, sp, #48: with room for two arguments
        0xfd, 0x7b, 0x01, 0xa9, // stp x29, x30, [sp, #16]
        0xf3, 0x13, 0x00, 0xf9, // str x19, [sp, #32]
        0xfd, 0x43, 0x00, 0x91, // add x29, sp, #16
    ];
    const EPILOGUE: &[u8] = &[
        0xf3, 0x13, 0x40, 0xf9, // ldr x19, [sp, #32]
        0xfd, 0x7b, 0x41, 0xa9, // ldp x29, x30, [sp, #16]
        0xff, 0xc3, 0x00, 0x91, // add sp, sp, #48
        0xbf, 0x23, 0x03, 0xd5, // autiasp
        0xc0, 0x03, 0x5f, 0xd6, // ret
    ];
    const RETURN_ADDRESS: u8 = 30;
    const FRAME_ON_ENTRY: &[u8] = &[cfa::DEFINE, SP as u8, 0];
    #[rustfmt::skip]
    const PROLOGUE_FRAME: &[u8] = &[
        cfa::ADVANCE | 8, cfa::AARCH64_NEGATE_RA_STATE,
        cfa::ADVANCE | 4, cfa::DEFINE_OFFSET, 48,
        cfa::ADVANCE | 12, cfa::OFFSET | 19, 2, cfa::OFFSET | 30, 3, cfa::OFFSET | 29, 4,
    ];
    #[rustfmt::skip]
    const EPILOGUE_FRAME: &[u8] = &[
        cfa::ADVANCE | 12, cfa::DEFINE_OFFSET, 0, cfa::RESTORE | 19, cfa::RESTORE | 29, cfa::RESTORE | 30,
        cfa::ADVANCE | 4, cfa::AARCH64_NEGATE_RA_STATE,
    ];

    fn load_address(code: &mut Code, address: &Address) {
        code.refer(elf::R_AARCH64_ADR_PREL_PG_HI21, Referent::Own(address.clone()), 0);
        put(code, 0x9000_0000 | SCRATCH); // adrp x9, address
        code.refer(elf::R_AARCH64_ADD_ABS_LO12_NC, Referent::Own(address.clone()), 0);
        put(code, 0x9100_0000 | SCRATCH << 5 | SCRATCH); // add x9, x9, :lo12:address
    }

    fn load_constant(code: &mut Code, value: i64) {
        let quarter = |index: u32| u32::from((value >> (16 * index)) as u16);
        put(code, 0xd280_0000 | quarter(0) << 5 | SCRATCH); // movz x9, #quarter
        for index in (1..4).filter(|&index| quarter(index) != 0) {
            put(code, 0xf280_0000 | index << 21 | quarter(index) << 5 | SCRATCH); // movk x9, #quarter, lsl #shift
        }
    }

    fn load_bits(code: &mut Code, Bits { field, part }: Bits) {
        let (size, offset) = (field.size.ilog2(), u32::from(field.offset));
        put(code, 0x3840_0000 | size << 30 | offset << 12 | ENTRY << 5 | SCRATCH); // ldur x9, [x19, #offset]
        if let Some((lowest, count)) = part {
            let (lowest, highest) = (u32::from(lowest), u32::from(lowest + count - 1));
            put(code, 0xd340_0000 | lowest << 16 | highest << 10 | SCRATCH << 5 | SCRATCH); // ubfx x9, x9, #lowest, #count
        }
    }

    fn dereference(code: &mut Code) {
        put(code, 0xf940_0000 | SCRATCH << 5 | SCRATCH); // ldr x9, [x9]
    }

    fn pass(code: &mut Code, index: usize) {
        match index as u32 {
            register @ 0..8 => copy_scratch(code, register),
            index => put(code, 0xf900_0000 | (index - 8) << 10 | SP << 5 | SCRATCH), // str x9, [sp, #slot]
        }
    }

    fn call(code: &mut Code, callee: &str) {
        code.refer(elf::R_AARCH64_CALL26, Referent::External(callee.into()), 0);
        put(code, 0x9400_0000); // bl callee
    }

    fn store_result(code: &mut Code, variable: &Address) {
        Self::load_address(code, variable);
        put(code, 0xf900_0000 | SCRATCH << 5); // str x0, [x9]
    }

    fn set_entry(code: &mut Code) {
        copy_scratch(code, ENTRY);
    }

    fn advance_entry(code: &mut Code, stride: u8) {
        put(code, 0x9100_0000 | u32::from(stride) << 10 | ENTRY << 5 | ENTRY); // add x19, x19, #stride
    }

    fn jump(code: &mut Code, condition: Condition) -> usize {
        let (comparison, suffix) = match condition {
            Condition::Always => (None, 0xe),
            Condition::Differs(value) => {
                (Some(0xf100_001f | u32::from(value) << 10 | SCRATCH << 5), 0x1)
            } // cmp x9, #value; ne
            Condition::PastEnd => (Some(0xeb00_001f | SCRATCH << 16 | ENTRY << 5), 0x2), // cmp x19, x9; hs
        };
        comparison.into_iter().for_each(|comparison| put(code, comparison));
        put(code, 0x5400_0000 | suffix); // b.suffix
        code.bytes.len() - 4
    }

    fn patch(code: &mut Code, jump: usize, target: usize) {
        let distance = ((target as i32 - jump as i32) >> 2 & 0x7ffff) << 5;
        code.bytes[jump..]
            .iter_mut()
            .zip(distance.to_le_bytes())
            .for_each(|(byte, bits)| *byte |= bits);
    }
}

fn put(code: &mut Code, instruction: u32) {
    code.bytes.extend(instruction.to_le_bytes());
}

fn copy_scratch(code: &mut Code, register: u32) {
    put(code, 0xaa00_03e0 | SCRATCH << 16 | register); // mov register, x9
}
