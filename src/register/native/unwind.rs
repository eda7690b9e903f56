//! The `.eh_frame` section, with which debuggers and profilers walk through our functions.

use super::code::{Code, Fixup, FrameStep, Isa, Referent};
use crate::register::module::Address;
use anyhow::Result;
use gimli::write::{
    CieId, CommonInformationEntry, EhFrame, EndianVec, FrameDescriptionEntry, FrameTable,
    RelocateWriter, Relocation, RelocationTarget,
};
use gimli::{Encoding, Format, LittleEndian};

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 1 };
const CODE_ALIGNMENT_FACTOR: u8 = 1;
const DATA_ALIGNMENT_FACTOR: i8 = -8;

/// One common information entry (CIE), and a frame description entry (FDE) for each function.
pub struct UnwindTable {
    table: FrameTable,
    cie: CieId,
    /// The functions' names, which gimli knows by their positions here.
    functions: Vec<String>,
}

impl UnwindTable {
    pub fn new<I: Isa>() -> Self {
        let mut cie = CommonInformationEntry::new(
            ENCODING,
            CODE_ALIGNMENT_FACTOR,
            DATA_ALIGNMENT_FACTOR,
            I::RETURN_ADDRESS,
        );
        cie.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
        for rule in I::UNWIND_ON_ENTRY {
            cie.add_instruction(rule.clone());
        }

        let mut table = FrameTable::default();
        let cie = table.add_cie(cie);
        Self { table, cie, functions: Vec::new() }
    }

    /// Describes a function of `size` bytes, with its prologue and epilogue.
    pub fn add<I: Isa>(&mut self, function: &str, size: usize) {
        let address = gimli::write::Address::Symbol { symbol: self.functions.len(), addend: 0 };
        self.functions.push(function.into());

        let epilogue_size: usize = I::EPILOGUE.iter().map(|step| step.bytes.len()).sum();
        let mut fde = FrameDescriptionEntry::new(address, size as u32);
        add_steps(&mut fde, I::PROLOGUE, 0);
        add_steps(&mut fde, I::EPILOGUE, size - epilogue_size);
        self.table.add_fde(self.cie, fde);
    }

    pub fn encode<I: Isa>(&self) -> Result<Code> {
        let bytes = EndianVec::new(LittleEndian);
        let mut eh_frame = EhFrame(SectionWriter { bytes, relocations: Vec::new() });
        self.table.write_eh_frame(&mut eh_frame)?;
        let SectionWriter { bytes, relocations } = eh_frame.0;

        // Only the FDEs' addresses need relocations.
        let mut fixups = Vec::new();
        for relocation in relocations {
            if let RelocationTarget::Symbol(index) = relocation.target {
                fixups.push(Fixup {
                    offset: relocation.offset as u64,
                    r_type: I::RELATIVE_32,
                    referent: Referent::Own(Address::Symbol(self.functions[index].clone())),
                    addend: relocation.addend,
                });
            }
        }
        Ok(Code { bytes: bytes.into_vec(), fixups })
    }
}

/// Adds the rules of `steps`, which start at `offset`. A rule holds from the end of its step.
fn add_steps(fde: &mut FrameDescriptionEntry, steps: &[FrameStep], mut offset: usize) {
    for step in steps {
        offset += step.bytes.len();
        for rule in step.unwind {
            fde.add_instruction(offset as u32, rule.clone());
        }
    }
}

struct SectionWriter {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<Relocation>,
}

impl RelocateWriter for SectionWriter {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}
