//! x86-64, System V. `rax` is the scratch register and `rbx` the entry. Every function starts
//! with `endbr64` (IBT) and returns to where it was called from (SHSTK).

use super::code::{Code, Condition, Isa, Referent, cfa};
use crate::register::module::{Address, Bits};
use object::elf;

pub struct X86_64;

const SHF_X86_64_LARGE: elf::SectionFlags = elf::SectionFlags(0x1000_0000);
const RBX: u8 = 3;
const RSP: u8 = 7;

impl Isa for X86_64 {
    const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
    const POINTER: elf::RelocationType = elf::R_X86_64_64;
    const RELATIVE_32: elf::RelocationType = elf::R_X86_64_PC32;
    const LARGE_SECTION: elf::SectionFlags = SHF_X86_64_LARGE;
    /// IBT and SHSTK.
    const HARDENING: (elf::GnuPropertyType, u32) = (elf::GNU_PROPERTY_X86_FEATURE_1_AND, 0b11);

    const PROLOGUE: &[u8] = &[
        0xf3, 0x0f, 0x1e, 0xfa, // endbr64
        0x53, // push %rbx
        0x48, 0x83, 0xec, 0x20, // sub $32, %rsp: room for four arguments
    ];
    const EPILOGUE: &[u8] = &[
        0x48, 0x83, 0xc4, 0x20, // add $32, %rsp
        0x5b, // pop %rbx
        0xc3, // ret
    ];
    const RETURN_ADDRESS: u8 = 16;
    const FRAME_ON_ENTRY: &[u8] = &[cfa::DEFINE, RSP, 8, cfa::OFFSET | Self::RETURN_ADDRESS, 1];
    #[rustfmt::skip]
    const PROLOGUE_FRAME: &[u8] = &[
        cfa::ADVANCE | 5, cfa::DEFINE_OFFSET, 16, cfa::OFFSET | RBX, 2,
        cfa::ADVANCE | 4, cfa::DEFINE_OFFSET, 48,
    ];
    #[rustfmt::skip]
    const EPILOGUE_FRAME: &[u8] = &[
        cfa::ADVANCE | 4, cfa::DEFINE_OFFSET, 16,
        cfa::ADVANCE | 1, cfa::DEFINE_OFFSET, 8, cfa::RESTORE | RBX,
    ];

    fn load_address(code: &mut Code, address: &Address) {
        relative(code, &[0x48, 0x8d, 0x05], elf::R_X86_64_PC32, Referent::Own(address.clone())); // lea address(%rip), %rax
    }

    fn load_constant(code: &mut Code, value: i64) {
        code.bytes.extend([0x48, 0xb8].into_iter().chain(value.to_le_bytes())); // movabs $value, %rax
    }

    fn load_bits(code: &mut Code, Bits { field, part }: Bits) {
        code.bytes.extend(match field.size {
            2 => &[0x0f, 0xb7, 0x43][..], // movzwl offset(%rbx), %eax
            4 => &[0x8b, 0x43],           // mov offset(%rbx), %eax
            _ => &[0x48, 0x8b, 0x43],     // mov offset(%rbx), %rax
        });
        code.bytes.push(field.offset);
        if let Some((lowest, count)) = part {
            code.bytes.extend([0xc1, 0xe8, lowest]); // shr $lowest, %eax
            code.bytes.extend([0x83, 0xe0, (1 << count) - 1]); // and $mask, %eax
        }
    }

    fn dereference(code: &mut Code) {
        code.bytes.extend([0x48, 0x8b, 0x00]); // mov (%rax), %rax
    }

    fn pass(code: &mut Code, index: usize) {
        // rdi, rsi, rdx, rcx, r8, r9
        match [7, 6, 2, 1, 8, 9].get(index) {
            Some(register) => code.bytes.extend([0x48 | register >> 3, 0x89, 0xc0 | register & 7]), // mov %rax, register
            None => code.bytes.extend([0x48, 0x89, 0x44, 0x24, (index as u8 - 6) * 8]), // mov %rax, slot(%rsp)
        }
    }

    fn call(code: &mut Code, callee: &str) {
        relative(code, &[0xe8], elf::R_X86_64_PLT32, Referent::External(callee.into()));
    }

    fn store_result(code: &mut Code, variable: &Address) {
        relative(code, &[0x48, 0x89, 0x05], elf::R_X86_64_PC32, Referent::Own(variable.clone())); // mov %rax, variable(%rip)
    }

    fn set_entry(code: &mut Code) {
        code.bytes.extend([0x48, 0x89, 0xc3]); // mov %rax, %rbx
    }

    fn advance_entry(code: &mut Code, stride: u8) {
        code.bytes.extend([0x48, 0x83, 0xc3, stride]); // add $stride, %rbx
    }

    fn jump(code: &mut Code, condition: Condition) -> usize {
        match condition {
            Condition::Always => code.bytes.push(0xe9), // jmp
            Condition::Differs(value) => code.bytes.extend([0x48, 0x83, 0xf8, value, 0x0f, 0x85]), // cmp $value, %rax; jne
            Condition::PastEnd => code.bytes.extend([0x48, 0x39, 0xc3, 0x0f, 0x83]), // cmp %rax, %rbx; jae
        }
        code.bytes.extend([0; 4]);
        code.bytes.len()
    }

    fn patch(code: &mut Code, jump: usize, target: usize) {
        code.bytes[jump - 4..jump].copy_from_slice(&(target as i32 - jump as i32).to_le_bytes());
    }
}

/// An instruction that ends in a distance from its own end.
fn relative(code: &mut Code, opcode: &[u8], r_type: elf::RelocationType, referent: Referent) {
    code.bytes.extend(opcode);
    code.refer(r_type, referent, -4);
    code.bytes.extend([0; 4]);
}
