//! Gives a module's address spaces other numbers.

use super::Result;
use super::line::Line;
use super::module::Module;

/// Takes the number of an address space, and returns its new one.
pub type Numbering = fn(&str) -> Result<&str>;

pub fn renumber_address_spaces(module: &mut Module, numbering: Numbering) -> Result<()> {
    let mut result = Ok(());
    module.edit_lines(|line| {
        if result.is_ok() {
            result = renumber(line, numbering);
        }
    });
    result
}

fn renumber(line: &mut Line, numbering: Numbering) -> Result<()> {
    for index in 0..line.len() {
        if &line[index] == "addrspace" {
            let old = &line[index + 2];
            match numbering(old)? {
                new if new == old => {}
                new => line.replace(index + 2, new.to_owned()),
            }
        } else if &line[index] == "addrspacecast" && stays_in_its_space(line, index, numbering)? {
            line.replace(index, "bitcast");
        }
    }
    Ok(())
}

/// Whether both sides of the cast at `opcode`, an instruction or a constant, get one number.
fn stays_in_its_space(line: &Line, opcode: usize, numbering: Numbering) -> Result<bool> {
    let source = if &line[opcode + 1] == "(" { opcode + 2 } else { opcode + 1 };
    let Some(to) = line.find_unnested(source, "to") else { return Ok(false) };

    let from = numbering(line.address_space_in(line.type_at(source)))?;
    Ok(from == numbering(line.address_space_in(line.type_at(to + 1)))?)
}
