//! Atomic instructions and fences, which Khronos's translator leaves as calls.

use super::builtins::{instruction_name, replace_calls};
use crate::ir::line::{Line, edit};
use crate::ir::module::{Module, Temporaries};
use crate::ir::{ORDERINGS, Result, SCOPES, Unsupported};
use std::ops::Range;

/// SPIR-V's instructions that change memory, and the operations of `atomicrmw`.
const OPERATIONS: [(&str, &str); 13] = [
    ("AtomicExchange", "xchg"),
    ("AtomicIAdd", "add"),
    ("AtomicISub", "sub"),
    ("AtomicAnd", "and"),
    ("AtomicOr", "or"),
    ("AtomicXor", "xor"),
    ("AtomicSMin", "min"),
    ("AtomicSMax", "max"),
    ("AtomicUMin", "umin"),
    ("AtomicUMax", "umax"),
    ("AtomicFAddEXT", "fadd"),
    ("AtomicFMinEXT", "fmin"),
    ("AtomicFMaxEXT", "fmax"),
];

/// How the metadata spells Khronos's translator as the module's writer. AMD's has another version.
const WRITTEN_BY_KHRONOS: &str = "= !{i16 6, i16 14}";

/// A call that stands for an atomic instruction.
struct AtomicCall<'l, 'a> {
    line: &'l Line<'a>,
    /// Khronos's translator writes every atomic with the device's scope, also the system's.
    may_have_lost_scope: bool,
}

pub fn replace_builtins(module: &mut Module, temporaries: &mut Temporaries) -> Result<()> {
    for text in module.functions.iter_mut().flat_map(|function| &mut function.body) {
        edit(text, rename_scope);
    }

    let may_have_lost_scope = module.metadata.iter().any(|line| line.ends_with(WRITTEN_BY_KHRONOS));
    replace_calls(module, |line| AtomicCall { line, may_have_lost_scope }.instructions(temporaries))
}

fn rename_scope(line: &mut Line) {
    let Some(keyword) = line.find("syncscope") else { return };
    let name = line[keyword + 2].trim_matches('"');
    if let Some(scope) = SCOPES.iter().find(|scope| scope.portable == name) {
        line.replace(keyword + 2, format!("\"{}\"", scope.amdgcn));
    }
}

impl AtomicCall<'_, '_> {
    /// `None` for any other line.
    fn instructions(&self, temporaries: &mut Temporaries) -> Result<Option<Vec<String>>> {
        let line = self.line;
        let Some(call) = line.signature() else { return Ok(None) };
        let Some(name) = instruction_name(&line[call.name]) else { return Ok(None) };
        let result = &line[0];
        let text = |argument: &Range<usize>| line.text(argument.clone());

        let instructions = match (name, &call.arguments[..]) {
            ("MemoryBarrier", [scope, semantics]) => match self.ordering(semantics)? {
                "monotonic" => Vec::new(),
                ordering => vec![format!("fence {} {ordering}", self.scope(scope, false)?)],
            },
            ("AtomicLoad", [pointer, scope, semantics]) => {
                let value_type = line.text(line.type_at(line.opcode() + 2));
                let how = self.synchronization(scope, &[semantics], &value_type)?;
                vec![format!("{result} = load atomic {value_type}, {} {how}", text(pointer))]
            }
            ("AtomicStore", [pointer, scope, semantics, value]) => {
                let how = self.synchronization(scope, &[semantics], &line[value.start])?;
                vec![format!("store atomic {}, {} {how}", text(value), text(pointer))]
            }
            ("AtomicCompareExchange", [pointer, scope, if_equal, if_unequal, new, expected]) => {
                let value_type = line.text(line.type_at(new.start));
                let how = self.synchronization(scope, &[if_equal, if_unequal], &value_type)?;
                let operands = [pointer, expected, new].map(text).join(", ");
                let pair = temporaries.next();
                vec![
                    format!("{pair} = cmpxchg {operands} {how}"),
                    format!("{result} = extractvalue {{ {value_type}, i1 }} {pair}, 0"),
                ]
            }
            (_, [pointer, scope, semantics, value]) => {
                let operation = OPERATIONS.iter().find(|(instruction, _)| *instruction == name);
                let Some((_, operation)) = operation else { return Ok(None) };
                let how = self.synchronization(scope, &[semantics], &line[value.start])?;
                vec![format!(
                    "{result} = atomicrmw {operation} {}, {} {how}",
                    text(pointer),
                    text(value)
                )]
            }
            _ => return Ok(None),
        };
        Ok(Some(instructions))
    }

    /// What ends an atomic instruction: its scope, its orderings and its alignment.
    fn synchronization(
        &self,
        scope: &Range<usize>,
        semantics: &[&Range<usize>],
        value_type: &str,
    ) -> Result<String> {
        let mut text = self.scope(scope, self.may_have_lost_scope)?;
        for argument in semantics {
            text += &format!(" {}", self.ordering(argument)?);
        }

        let size = match value_type {
            "i8" => 1,
            "i16" | "half" | "bfloat" => 2,
            "i32" | "float" => 4,
            "i64" | "double" => 8,
            _ if value_type.starts_with("ptr") => 8,
            _ => return Err(self.unsupported("is on a type that is no number")),
        };
        Ok(format!("{text}, align {size}"))
    }

    fn scope(&self, argument: &Range<usize>, may_be_the_systems: bool) -> Result<String> {
        let scope = SCOPES.get(self.constant(argument)? as usize);
        match scope.ok_or_else(|| self.unsupported("has an unknown scope"))?.amdgcn {
            "agent" if may_be_the_systems => Ok(String::new()),
            name => Ok(format!("syncscope(\"{name}\")")),
        }
    }

    fn ordering(&self, semantics: &Range<usize>) -> Result<&'static str> {
        let bits = self.constant(semantics)?;
        let ordering = ORDERINGS.iter().find(|(_, bit)| bits & bit != 0);
        Ok(ordering.map_or("monotonic", |(name, _)| name))
    }

    fn constant(&self, argument: &Range<usize>) -> Result<u32> {
        let value = self.line[argument.end - 1].parse();
        value.map_err(|_| self.unsupported("has a scope or an order that is not a constant"))
    }

    fn unsupported(&self, why: &str) -> Unsupported {
        let callee = self.line.signature().map_or("", |call| &self.line[call.name]);
        let name = instruction_name(callee).unwrap_or_default();
        Unsupported(format!("the SPIR-V instruction {name} {why}, so it cannot be lowered"))
    }
}
