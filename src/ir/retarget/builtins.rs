//! SPIR-V's other instructions that LLVM IR lacks, which Khronos's translator leaves as calls, and
//! the intrinsics that went through SPIR-V as imported functions.
//!
//! LLVM's parser declares an intrinsic by its calls, and completes its name with their types.

use crate::format::spirv::INTRINSIC_DISGUISES;
use crate::ir::line::{Line, Signature};
use crate::ir::module::{Module, Temporaries, source_name};
use crate::ir::{Result, Unsupported};
use std::collections::{HashMap, HashSet};

/// An instruction, the intrinsic that gives exactly its result, and any further argument of that.
const INTRINSICS: [(&str, &str, &str); 31] = [
    ("BitCount", "ctpop", ""),
    ("BitReverse", "bitreverse", ""),
    ("IsFinite", "is.fpclass", ", i32 504"),
    ("IsInf", "is.fpclass", ", i32 516"),
    ("IsNan", "is.fpclass", ", i32 3"),
    ("IsNormal", "is.fpclass", ", i32 264"),
    ("ocl_ceil", "ceil", ""),
    ("ocl_clz", "ctlz", ", i1 false"),
    ("ocl_copysign", "copysign", ""),
    ("ocl_ctz", "cttz", ", i1 false"),
    ("ocl_fabs", "fabs", ""),
    ("ocl_floor", "floor", ""),
    ("ocl_fma", "fma", ""),
    ("ocl_fmax", "maxnum", ""),
    ("ocl_fmin", "minnum", ""),
    ("ocl_ldexp", "ldexp", ""),
    ("ocl_mad", "fmuladd", ""),
    ("ocl_popcount", "ctpop", ""),
    ("ocl_rint", "rint", ""),
    ("ocl_round", "round", ""),
    ("ocl_s_abs", "abs", ", i1 false"),
    ("ocl_s_add_sat", "sadd.sat", ""),
    ("ocl_s_max", "smax", ""),
    ("ocl_s_min", "smin", ""),
    ("ocl_s_sub_sat", "ssub.sat", ""),
    ("ocl_sqrt", "sqrt", ""),
    ("ocl_trunc", "trunc", ""),
    ("ocl_u_add_sat", "uadd.sat", ""),
    ("ocl_u_max", "umax", ""),
    ("ocl_u_min", "umin", ""),
    ("ocl_u_sub_sat", "usub.sat", ""),
];

/// The types of AMD's math library, and how its functions' names end for them.
const MATH_TYPES: [(&str, &str); 3] = [("half", "f16"), ("float", "f32"), ("double", "f64")];

pub fn replace(module: &mut Module, temporaries: &mut Temporaries) -> Result<()> {
    module.rename_functions(&true_names(module));
    replace_calls(module, |line| Ok(instructions_for(line, temporaries)))?;

    for function in module.functions.iter().filter(|function| !function.is_defined()) {
        let name = function.name();
        if let Some(instruction) = instruction_name(&name) {
            let instruction = instruction.trim_start_matches("ocl_");
            return Err(unsupported(
                module,
                &name,
                &format!("the SPIR-V instruction {instruction}"),
            ));
        }
        if name.starts_with("@llvm.spv.") {
            return Err(unsupported(module, &name, &source_name(&name)));
        }
    }
    Ok(())
}

fn unsupported(module: &Module, callee: &str, what: &str) -> Unsupported {
    let mut functions = module.functions.iter();
    match functions.find(|function| function.body.iter().any(|text| Line::new(text).has(callee))) {
        Some(user) => {
            Unsupported(format!("{what} cannot be lowered (used by {})", source_name(&user.name())))
        }
        None => Unsupported(format!("{what} cannot be lowered")),
    }
}

/// `AtomicLoad` for `@_Z18__spirv_AtomicLoadPU3AS4iii`.
pub fn instruction_name(callee: &str) -> Option<&str> {
    let mangled = callee.trim_start_matches(['@', '"']).strip_prefix("_Z")?;
    let (length, rest) = mangled.split_at(mangled.find('_')?);
    rest.get(..length.parse().ok()?)?.strip_prefix("__spirv_")
}

/// Replaces each call for which `expand` has instructions, and removes its callee's declaration.
pub fn replace_calls(
    module: &mut Module,
    mut expand: impl FnMut(&Line) -> Result<Option<Vec<String>>>,
) -> Result<()> {
    let mut callees = HashSet::new();
    for function in &mut module.functions {
        let mut body = Vec::new();
        for text in std::mem::take(&mut function.body) {
            let line = Line::new(&text);
            if let Some(call) = line.signature()
                && let Some(instructions) = expand(&line)?
            {
                callees.insert(line[call.name].to_owned());
                body.extend(instructions.iter().map(|instruction| format!("  {instruction}")));
            } else {
                body.push(text);
            }
        }
        function.body = body;
    }

    module.functions.retain(|function| !callees.contains(&function.name()));
    Ok(())
}

/// The declared functions that are intrinsics, or that AMD's math library has.
fn true_names(module: &Module) -> HashMap<String, String> {
    let mut names = HashMap::new();
    for function in module.functions.iter().filter(|function| !function.is_defined()) {
        let name = function.name();
        let true_name = intrinsic_name(&name).or_else(|| math_name(&Line::new(&function.head)));
        names.extend(true_name.map(|true_name| (name, true_name)));
    }
    names
}

fn intrinsic_name(name: &str) -> Option<String> {
    let mut disguises = INTRINSIC_DISGUISES.iter();
    let rest = disguises.find_map(|(_, disguise)| name[1..].strip_prefix(disguise))?;
    Some(format!("@llvm.{}", rest.replace('_', ".")))
}

/// The library's function for one of OpenCL's that takes no pointer. If the library has none of
/// that name, the link says so.
fn math_name(head: &Line) -> Option<String> {
    let signature = head.signature()?;
    let instruction = instruction_name(&head[signature.name])?;
    if head.has("ptr") || INTRINSICS.iter().any(|(name, ..)| *name == instruction) {
        return None;
    }

    let first_type = &head[signature.arguments.first()?.start];
    let (_, suffix) = MATH_TYPES.iter().find(|(name, _)| *name == first_type)?;
    Some(format!("@__ocml_{}_{suffix}", instruction.strip_prefix("ocl_")?))
}

fn instructions_for(line: &Line, temporaries: &mut Temporaries) -> Option<Vec<String>> {
    let call = line.signature()?;
    let callee = &line[call.name];

    // These marks must name an `alloca` itself, and not its generic address.
    if callee.starts_with("@llvm.lifetime.") {
        return Some(Vec::new());
    }

    let instruction = instruction_name(callee)?;
    if let Some((_, intrinsic, more)) = INTRINSICS.iter().find(|(name, ..)| *name == instruction) {
        let before = line.text(0..call.name);
        let arguments = line.text(call.name + 2..call.end);
        let after = line.text(call.end..line.len());
        return Some(vec![format!("{before} @llvm.{intrinsic}({arguments}{more}{after}")]);
    }

    match (instruction, &call.arguments[..]) {
        ("IAddCarry", _) => with_carry(line, &call, "uadd", temporaries),
        ("ISubBorrow", _) => with_carry(line, &call, "usub", temporaries),
        ("ocl_frexp", [number, exponent]) if &line[number.start] != "<" => {
            let pair_type = format!("{{ {}, i32 }}", &line[number.start]);
            let [pair, value] = [temporaries.next(), temporaries.next()];
            Some(vec![
                format!("{pair} = call {pair_type} @llvm.frexp({})", line.text(number.clone())),
                format!("{} = extractvalue {pair_type} {pair}, 0", &line[0]),
                format!("{value} = extractvalue {pair_type} {pair}, 1"),
                format!("store i32 {value}, {}, align 4", line.text(exponent.clone())),
            ])
        }
        _ => None,
    }
}

/// The call stores a sum or difference and then its carry, through its first argument.
fn with_carry(
    line: &Line,
    call: &Signature,
    operation: &str,
    temporaries: &mut Temporaries,
) -> Option<Vec<String>> {
    let [result, left, right] = &call.arguments[..] else { return None };
    let number = &line[left.start];
    if number == "<" {
        return None;
    }

    let pointer_type = line.text(line.type_at(result.start));
    let pointer = &line[result.end - 1];
    let operands = line.text(left.start..right.end);
    let [pair, value, flag, carry, place] = std::array::from_fn(|_| temporaries.next());
    Some(vec![
        format!("{pair} = call {{ {number}, i1 }} @llvm.{operation}.with.overflow({operands})"),
        format!("{value} = extractvalue {{ {number}, i1 }} {pair}, 0"),
        format!("{flag} = extractvalue {{ {number}, i1 }} {pair}, 1"),
        format!("{carry} = zext i1 {flag} to {number}"),
        format!("{place} = getelementptr {number}, {pointer_type} {pointer}, i32 1"),
        format!("store {number} {value}, {pointer_type} {pointer}, align 1"),
        format!("store {number} {carry}, {pointer_type} {place}, align 1"),
    ])
}
