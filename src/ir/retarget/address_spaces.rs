//! SPIR-V's address spaces as `amdgcn` numbers them.
//!
//! | Memory | SPIR-V | `amdgcn` |
//! |---|---|---|
//! | global, LDS | 1, 3 | 1, 3 |
//! | constant | 2 | 4 |
//! | generic | 4 | 0 |
//! | private | 0 | 0; each `alloca` is in 5, and is cast |
//!
//! A private pointer of `amdgcn` has 32 bits, but portable code also has pointers to functions in
//! address space 0. So all become generic, and LLVM's optimiser finds the private ones again.

use crate::ir::line::{Line, edit};
use crate::ir::module::{Function, Module, Temporaries};
use crate::ir::renumber::renumber_address_spaces;
use crate::ir::{Result, Unsupported};

/// The intrinsics that return a pointer to constant memory, which clang spells as a generic one.
const RETURNING_CONSTANT_MEMORY: [&str; 4] = [
    "@llvm.amdgcn.dispatch.ptr",
    "@llvm.amdgcn.implicitarg.ptr",
    "@llvm.amdgcn.kernarg.segment.ptr",
    "@llvm.amdgcn.queue.ptr",
];

pub fn make_native(module: &mut Module, temporaries: &mut Temporaries) -> Result<()> {
    renumber_address_spaces(module, native_space)?;

    // LLVM's parser declares an intrinsic by its calls.
    module.functions.retain(|function| !RETURNING_CONSTANT_MEMORY.contains(&&*function.name()));
    for function in &mut module.functions {
        cast_new_pointers(function, temporaries);
    }
    Ok(())
}

fn native_space(portable: &str) -> Result<&str> {
    match portable {
        "0" | "4" => Ok("0"),
        "2" => Ok("4"),
        // 5 and 8, for the stack and for buffer descriptors, are in `amdgcn`'s numbers already.
        "1" | "3" | "5" | "8" => Ok(portable),
        _ => Err(Unsupported(format!("a pointer into address space {portable} cannot be lowered"))),
    }
}

/// Gives each instruction that yields a pointer its true address space, and casts the result.
fn cast_new_pointers(function: &mut Function, temporaries: &mut Temporaries) {
    let mut body = Vec::new();
    for mut text in std::mem::take(&mut function.body) {
        let cast = edit(&mut text, |line| {
            let space = move_to_own_space(line)?;
            let pointer = temporaries.next();
            line.replace(0, &pointer);
            Some(format!("  {} = addrspacecast ptr addrspace({space}) {pointer} to ptr", &line[0]))
        });
        body.push(text);
        body.extend(cast);
    }
    function.body = body;
}

/// Returns the address space, if the instruction needs one.
fn move_to_own_space(line: &mut Line) -> Option<u32> {
    if &line[line.opcode()] == "alloca" {
        let last = line.find("align").map_or(line.len() - 1, |keyword| keyword + 1);
        line.replace(last, format!("{}, addrspace(5)", &line[last]));
        return Some(5);
    }

    let callee = line.signature()?.name;
    if !RETURNING_CONSTANT_MEMORY.contains(&&line[callee]) {
        return None;
    }
    let result_type = line.find_in(0..callee, "ptr")?;
    line.replace_range(result_type..callee, "ptr addrspace(4)");
    Some(4)
}
