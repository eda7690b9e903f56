//! Prepares HIP's IR for a tool that writes SPIR-V. Each edit keeps the meaning, and avoids a
//! construct that the tool refuses or, worse, gets wrong in silence.

use super::line::{Line, edit};
use super::module::{Module, Variable, is_command_line, is_used_list, source_name};
use super::renumber::renumber_address_spaces;
use super::{ORDERINGS, Result, SCOPES, UNSIZED_ARRAY_LENGTH, Unsupported};
use crate::target::LlvmVersion;
use std::collections::BTreeSet;

/// The first back end that keeps loads and stores atomic.
const FIRST_WITH_ATOMIC_ACCESS: LlvmVersion = LlvmVersion(23);

/// The types that an atomic access can have, and their letters in a mangled name.
const MANGLED_TYPES: [(&str, char); 6] =
    [("i8", 'c'), ("i16", 's'), ("i32", 'i'), ("i64", 'l'), ("float", 'f'), ("double", 'd')];

/// The `atomicrmw` operations that SPIR-V lacks, as they make `%new` of `%old` and `%operand`.
const MISSING_OPERATIONS: [(&str, &str); 3] = [
    ("nand", "%both = and TYPE %old, %operand\n%new = xor TYPE %both, -1"),
    (
        "uinc_wrap",
        "%wraps = icmp uge TYPE %old, %operand\n%next = add TYPE %old, 1\n\
         %new = select i1 %wraps, TYPE 0, TYPE %next",
    ),
    (
        "udec_wrap",
        "%next = sub TYPE %old, 1\n%wraps = icmp uge TYPE %next, %operand\n\
         %new = select i1 %wraps, TYPE %operand, TYPE %next",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpirvWriter {
    Backend(LlvmVersion),
    KhronosTranslator,
}

pub fn prepare_for_spirv(text: &str, writer: SpirvWriter) -> Result<String> {
    let mut module = Module::parse(text);
    let mut helpers = BTreeSet::new();
    for text in module.functions.iter_mut().flat_map(|function| &mut function.body) {
        helpers.extend(edit(text, |line| replace_atomic(line, writer))?);
    }
    for helper in helpers {
        module.add_function(&helper);
    }

    // Clang 19's math headers point to the stack with the number that `amdgcn` has for it.
    renumber_address_spaces(&mut module, |space| Ok(if space == "5" { "0" } else { space }))?;
    module.edit_lines(|line| {
        if !is_command_line(&line[0]) {
            line.resize_arrays("0", UNSIZED_ARRAY_LENGTH);
        }
    });

    match writer {
        SpirvWriter::Backend(_) => {
            // Clang hides every symbol, and the back end neither imports nor exports a hidden one.
            module.edit_lines(|line| line.replace_all("hidden", ""));
            for text in &mut module.variables {
                edit(text, simplify_initializer)?;
            }
        }
        SpirvWriter::KhronosTranslator => {
            // It refuses the empty array that marks a command line, and the casts in these lists.
            module.variables.retain(|text| !is_command_line(text) && !is_used_list(text));
        }
    }
    Ok(module.to_string())
}

/// The back end stops at undefined padding. For an address within another variable it writes an
/// invalid module, or a wrong offset, however that is spelt.
fn simplify_initializer(line: &mut Line) -> Result<()> {
    let Some(variable) = Variable::of(line) else { return Ok(()) };
    let initializer = line.type_at(variable.keyword + 1).end;

    for index in initializer..line.len() {
        if matches!(&line[index], "undef" | "poison") && index > initializer {
            line.replace(index, "zeroinitializer");
        } else if &line[index] == "getelementptr"
            && line.find_unnested(index, "(").is_some_and(|open| &line[open + 1] == "i8")
        {
            return Err(Unsupported(format!(
                "the initial value of {} points into another variable, which LLVM's SPIR-V back \
                 end cannot write; set it in a kernel",
                source_name(&line[0])
            )));
        }
    }
    Ok(())
}

/// Turns an atomic instruction that `writer` cannot write into a call, and returns the function.
fn replace_atomic(line: &mut Line, writer: SpirvWriter) -> Result<Option<String>> {
    let opcode = line.opcode();
    let loses_atomicity =
        matches!(writer, SpirvWriter::Backend(version) if version < FIRST_WITH_ATOMIC_ACCESS);
    match &line[opcode] {
        "load" | "store" if loses_atomicity && &line[opcode + 1] == "atomic" => {
            replace_access(line).map(Some)
        }
        "atomicrmw" => Ok(replace_missing_operation(line)),
        _ => Ok(None),
    }
}

/// What follows the opcode of an atomic instruction: `FIRST, SECOND syncscope("S") ORDERING`.
struct AtomicOperands {
    first: String,
    second: String,
    /// The whole `syncscope(...)`, if there is one.
    scope: String,
    ordering: String,
}

impl AtomicOperands {
    fn of(line: &Line) -> Option<Self> {
        // Two words stand between the opcode and the operands if the instruction is volatile.
        let start = line.opcode() + 2 + usize::from(line.has("volatile"));
        let [first, second, ..] = &line.items(start)[..] else { return None };
        let ordering = second.end - 1;
        let scope = line.find("syncscope").unwrap_or(ordering);
        Some(Self {
            first: line.text(first.clone()),
            second: line.text(second.start..scope),
            scope: line.text(scope..ordering),
            ordering: line[ordering].into(),
        })
    }

    /// The scope and the memory semantics, as a SPIR-V instruction takes them.
    fn spirv_arguments(&self) -> String {
        let name = self.scope.split('"').nth(1).unwrap_or_default();
        let scope = SCOPES.iter().position(|scope| name == scope.portable || name == scope.amdgcn);
        let ordering = ORDERINGS.iter().find(|(name, _)| *name == self.ordering);
        format!("i32 {}, i32 {}", scope.unwrap_or(0), ordering.map_or(0, |(_, bit)| *bit))
    }
}

/// The back end takes a call to `__spirv_AtomicLoad` or `__spirv_AtomicStore` for the instruction.
fn replace_access(line: &mut Line) -> Result<String> {
    let unsupported =
        || Unsupported(format!("SPIR-V has no form of `{}`", line.text(0..line.len())));
    let operands = AtomicOperands::of(line).ok_or_else(unsupported)?;
    let AtomicOperands { first: value, second: pointer, .. } = &operands;
    let value_type = value.split(' ').next().unwrap_or_default();
    let (_, letter) =
        MANGLED_TYPES.iter().find(|(name, _)| *name == value_type).ok_or_else(unsupported)?;

    let pointer_line = Line::new(pointer);
    let space = pointer_line.address_space_in(pointer_line.type_at(0));
    let qualifier = if space == "0" { String::new() } else { format!("U3AS{space}") };
    let mut parameters = format!("ptr addrspace({space}), i32, i32");
    let mut arguments = format!("{pointer}, {}", operands.spirv_arguments());

    let opcode = line.opcode();
    let callee = if &line[opcode] == "load" {
        format!("{value_type} @_Z18__spirv_AtomicLoadP{qualifier}{letter}ii")
    } else {
        parameters += &format!(", {value_type}");
        arguments += &format!(", {value}");
        format!("void @_Z19__spirv_AtomicStoreP{qualifier}{letter}ii{letter}")
    };
    replace_by_call(line, &callee, &arguments);
    Ok(format!("declare spir_func {callee}({parameters})"))
}

/// Calls a loop around `cmpxchg` for an operation such as that of `atomicInc`.
fn replace_missing_operation(line: &mut Line) -> Option<String> {
    let (operation, steps) = MISSING_OPERATIONS.iter().find(|(name, _)| line.has(name))?;
    let AtomicOperands { first: pointer, second: operand, scope, ordering } =
        AtomicOperands::of(line)?;
    let value_type = operand.split(' ').next()?;
    let pointer_line = Line::new(&pointer);
    let space = pointer_line.address_space_in(pointer_line.type_at(0));

    let scope_name = scope.split('"').nth(1).unwrap_or("system");
    let callee =
        format!("{value_type} @offlink.{operation}.{value_type}.p{space}.{scope_name}.{ordering}");
    replace_by_call(line, &callee, &format!("{pointer}, {operand}"));

    // The first exchange guesses zero, and so learns the value without an atomic load.
    let definition = format!(
        "define internal spir_func {callee}(ptr addrspace({space}) %pointer, TYPE %operand) {{
           entry:
             br label %again
           again:
             %old = phi TYPE [ 0, %entry ], [ %seen, %again ]
             {steps}
             %pair = cmpxchg ptr addrspace({space}) %pointer, TYPE %old, TYPE %new {scope} {ordering} monotonic
             %seen = extractvalue {{ TYPE, i1 }} %pair, 0
             %is_stored = icmp eq TYPE %seen, %old
             br i1 %is_stored, label %done, label %again
           done:
             ret TYPE %old\n}}"
    );
    Some(definition.replace("TYPE", value_type))
}

/// Keeps the instruction's result and its place in the source.
fn replace_by_call(line: &mut Line, callee: &str, arguments: &str) {
    let mut call = format!("call spir_func {callee}({arguments})");
    if let Some(location) = line.find("!dbg") {
        call += &format!(", !dbg {}", &line[location + 1]);
    }
    line.replace_range(line.opcode()..line.len(), call);
}
