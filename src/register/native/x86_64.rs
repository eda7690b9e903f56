//! x86-64, System V. `rax` is the scratch register and `rbx` the entry. Every function starts
//! with `endbr64` (IBT) and returns to where it was called from (SHSTK).

use super::code::{Code, Condition, FrameStep, Isa, Jump, Referent};
use crate::register::module::{Address, Bits};
use gimli::X86_64 as Dwarf;
use gimli::write::CallFrameInstruction::{self, Cfa, CfaOffset, Offset, Restore};
use object::elf;

pub struct X86_64;

const SHF_X86_64_LARGE: elf::SectionFlags = elf::SectionFlags(0x1000_0000);

/// The instructions that move `rax` to each of the registers for arguments.
const MOVE_TO_ARGUMENT: [[u8; 3]; 6] = [
    [0x48, 0x89, 0xc7], // mov %rax, %rdi
    [0x48, 0x89, 0xc6], // mov %rax, %rsi
    [0x48, 0x89, 0xc2], // mov %rax, %rdx
    [0x48, 0x89, 0xc1], // mov %rax, %rcx
    [0x49, 0x89, 0xc0], // mov %rax, %r8
    [0x49, 0x89, 0xc1], // mov %rax, %r9
];

impl Isa for X86_64 {
    const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
    const POINTER: elf::RelocationType = elf::R_X86_64_64;
    const RELATIVE_32: elf::RelocationType = elf::R_X86_64_PC32;
    const LARGE_SECTION: elf::SectionFlags = SHF_X86_64_LARGE;
    const HARDENING_PROPERTY: elf::GnuPropertyType = elf::GNU_PROPERTY_X86_FEATURE_1_AND;
    const HARDENING_FEATURES: u32 =
        elf::GNU_PROPERTY_X86_FEATURE_1_IBT | elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK;

    const RETURN_ADDRESS: gimli::Register = Dwarf::RA;
    const UNWIND_ON_ENTRY: &[CallFrameInstruction] = &[Cfa(Dwarf::RSP, 8), Offset(Dwarf::RA, -8)];
    const PROLOGUE: &[FrameStep] = &[
        // endbr64
        FrameStep { bytes: &[0xf3, 0x0f, 0x1e, 0xfa], unwind: &[] },
        // push %rbx
        FrameStep { bytes: &[0x53], unwind: &[CfaOffset(16), Offset(Dwarf::RBX, -16)] },
        // sub $32, %rsp, which is room for four arguments
        FrameStep { bytes: &[0x48, 0x83, 0xec, 0x20], unwind: &[CfaOffset(48)] },
    ];
    const EPILOGUE: &[FrameStep] = &[
        // add $32, %rsp
        FrameStep { bytes: &[0x48, 0x83, 0xc4, 0x20], unwind: &[CfaOffset(16)] },
        // pop %rbx
        FrameStep { bytes: &[0x5b], unwind: &[CfaOffset(8), Restore(Dwarf::RBX)] },
        // ret
        FrameStep { bytes: &[0xc3], unwind: &[] },
    ];

    fn load_address(code: &mut Code, address: &Address) {
        code.bytes.extend([0x48, 0x8d, 0x05]); // lea address(%rip), %rax
        push_distance(code, elf::R_X86_64_PC32, Referent::Own(address.clone()));
    }

    fn load_constant(code: &mut Code, value: i64) {
        code.bytes.extend([0x48, 0xb8]); // movabs $value, %rax
        code.bytes.extend(value.to_le_bytes());
    }

    fn load_bits(code: &mut Code, bits: Bits) {
        let offset = bits.field.offset;
        match bits.field.size {
            2 => code.bytes.extend([0x0f, 0xb7, 0x43, offset]), // movzwl offset(%rbx), %eax
            4 => code.bytes.extend([0x8b, 0x43, offset]),       // mov offset(%rbx), %eax
            _ => code.bytes.extend([0x48, 0x8b, 0x43, offset]), // mov offset(%rbx), %rax
        }

        if let Some(part) = bits.part {
            code.bytes.extend([0xc1, 0xe8, part.lowest]); // shr $lowest, %eax
            code.bytes.extend([0x83, 0xe0, part.mask()]); // and $mask, %eax
        }
    }

    fn dereference(code: &mut Code) {
        code.bytes.extend([0x48, 0x8b, 0x00]); // mov (%rax), %rax
    }

    fn pass(code: &mut Code, index: usize) {
        if let Some(instruction) = MOVE_TO_ARGUMENT.get(index) {
            code.bytes.extend(instruction);
            return;
        }
        let offset = (index - MOVE_TO_ARGUMENT.len()) as u8 * 8;
        code.bytes.extend([0x48, 0x89, 0x44, 0x24, offset]); // mov %rax, offset(%rsp)
    }

    fn call(code: &mut Code, callee: &str) {
        code.bytes.push(0xe8); // call callee
        push_distance(code, elf::R_X86_64_PLT32, Referent::External(callee.into()));
    }

    fn save_parameter(code: &mut Code) {
        code.bytes.extend([0x48, 0x89, 0xfb]); // mov %rdi, %rbx
    }

    fn call_saved_parameter(code: &mut Code) {
        code.bytes.extend([0xff, 0xd3]); // call *%rbx
    }

    fn store_result(code: &mut Code, variable: &Address) {
        code.bytes.extend([0x48, 0x89, 0x05]); // mov %rax, variable(%rip)
        push_distance(code, elf::R_X86_64_PC32, Referent::Own(variable.clone()));
    }

    fn set_entry(code: &mut Code) {
        code.bytes.extend([0x48, 0x89, 0xc3]); // mov %rax, %rbx
    }

    fn advance_entry(code: &mut Code, stride: u8) {
        code.bytes.extend([0x48, 0x83, 0xc3, stride]); // add $stride, %rbx
    }

    fn jump(code: &mut Code, condition: Condition) -> Jump {
        match condition {
            Condition::Always => code.bytes.push(0xe9), // jmp
            Condition::Differs(value) => {
                code.bytes.extend([0x48, 0x83, 0xf8, value]); // cmp $value, %rax
                code.bytes.extend([0x0f, 0x85]); // jne
            }
            Condition::PastEnd => {
                code.bytes.extend([0x48, 0x39, 0xc3]); // cmp %rax, %rbx
                code.bytes.extend([0x0f, 0x83]); // jae
            }
        }
        code.bytes.extend([0; 4]);
        Jump { origin: code.bytes.len() }
    }

    fn patch(code: &mut Code, jump: Jump, target: usize) {
        let distance = target as i32 - jump.origin as i32;
        code.bytes[jump.origin - 4..jump.origin].copy_from_slice(&distance.to_le_bytes());
    }
}

/// Ends an instruction with the distance from its own end to `referent`.
fn push_distance(code: &mut Code, r_type: elf::RelocationType, referent: Referent) {
    code.refer(r_type, referent, -4);
    code.bytes.extend([0; 4]);
}
