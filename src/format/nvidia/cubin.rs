//! A cubin: NVIDIA's machine code, in an ELF file.

use crate::format::Result;
use crate::format::elf::ElfHeader;
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind};

/// The bit of a symbol's `st_other` that marks a kernel.
const STO_ENTRY: u8 = 0x10;

/// The architecture in `e_flags`; see `EF_CUDA_SM` and `EF_CUDA_ACCELERATORS` in LLVM's `ELF.h`.
pub fn arch(cubin: &[u8]) -> Result<String> {
    let header = ElfHeader::parse(cubin)?;

    // Version 8 of the ABI swapped the two low bytes.
    let [low, high, ..] = header.flags.to_le_bytes();
    let (number, flags) = if header.abi_version >= 8 { (high, low) } else { (low, high) };

    let suffix = if flags & 0x8 != 0 { "a" } else { "" };
    Ok(format!("sm_{number}{suffix}"))
}

pub fn kernels(cubin: &[u8]) -> Result<Vec<&[u8]>> {
    let mut kernels = Vec::new();
    for symbol in object::File::parse(cubin)?.symbols() {
        let SymbolFlags::Elf { st_other, .. } = symbol.flags() else { continue };
        let is_kernel = st_other.0 & STO_ENTRY != 0 && symbol.kind() == SymbolKind::Text;
        if is_kernel && !symbol.is_undefined() {
            kernels.push(symbol.name_bytes()?);
        }
    }
    Ok(kernels)
}
