//! Turns HIP's portable IR into IR for `amdgcn`, which any AMD GPU's code can then be made from.
//!
//! The input is what clang emitted for `amdgcnspirv`, or what a translator read back from SPIR-V.

mod address_spaces;
mod atomics;
mod builtins;
mod parameters;
mod symbols;
#[cfg(test)]
mod tests;

use super::line::{Line, edit};
use super::module::{Module, Temporaries};
use super::{Result, Unsupported};
use crate::format::amdgpu;
use crate::target::{LlvmVersion, Triple};

const CODE_OBJECT_VERSION_FLAG: &str = "!\"amdhsa_code_object_version\"";

/// The first clang that passes structures between `amdgcnspirv` functions as it does for `amdgcn`.
const FIRST_WITH_NATIVE_CALLS: LlvmVersion = LlvmVersion(22);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retarget {
    /// The clang whose bitcode this is; `None` for what was SPIR-V.
    pub producer: Option<LlvmVersion>,
    pub code_object_version: u32,
    /// Wavefronts have 64 lanes, whatever the GPU's default is.
    pub forces_wave64: bool,
    /// The link also has code that passes structures in `amdgcn`'s own way.
    pub meets_native_calls: bool,
}

/// What wrote the IR.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Clang,
    KhronosTranslator,
    /// It has done most of our work.
    AmdTranslator,
}

impl Retarget {
    /// Whether the code passes structures in `amdgcn`'s own way.
    pub fn has_native_calls(self) -> bool {
        self.producer.is_some_and(|version| version >= FIRST_WITH_NATIVE_CALLS)
    }
}

pub fn retarget(text: &str, settings: Retarget) -> Result<String> {
    let mut module = Module::parse(text);
    let temporaries = &mut Temporaries::default();
    let dialect = Dialect::of(&module)?;

    module.remove_command_line();
    set_code_object_version(&mut module, settings.code_object_version)?;
    set_features(&mut module, settings.forces_wave64);
    if dialect != Dialect::AmdTranslator {
        name_numbered_values(&mut module);
        atomics::replace_builtins(&mut module, temporaries)?;
        builtins::replace(&mut module, temporaries)?;
        if dialect == Dialect::KhronosTranslator {
            symbols::restore_what_spirv_loses(&mut module)?;
        }
        symbols::make_native(&mut module);
        parameters::make_native(&mut module, settings, temporaries)?;
        address_spaces::make_native(&mut module, temporaries)?;
    }
    set_target(&mut module);
    Ok(module.to_string())
}

impl Dialect {
    fn of(module: &Module) -> Result<Self> {
        let line = module.preamble.iter().find(|line| line.starts_with("target triple"));
        let triple = Triple::new(line.and_then(|line| line.split('"').nth(1)).unwrap_or_default());
        match triple.cpu() {
            "spirv64" => Ok(Self::Clang),
            "spir64" => Ok(Self::KhronosTranslator),
            "amdgcn" => Ok(Self::AmdTranslator),
            // A dry run has no text.
            "" => Ok(Self::AmdTranslator),
            _ => Err(Unsupported(format!("code for {} cannot be lowered", triple.text()))),
        }
    }
}

/// The compiler supplies the data layout. A fixed file name keeps a temporary one out of the result.
fn set_target(module: &mut Module) {
    module
        .preamble
        .retain(|line| !line.starts_with("target ") && !line.starts_with("source_filename"));
    module.preamble.insert(0, "source_filename = \"lowered\"".into());
    module.preamble.insert(1, format!("target triple = \"{}\"", amdgpu::TRIPLE));

    // These describe OpenCL or SPIR-V, and some would end up in the kernels' metadata.
    module.metadata.retain(|line| !line.starts_with("!opencl.") && !line.starts_with("!spirv."));
}

fn set_code_object_version(module: &mut Module, version: u32) -> Result<()> {
    let flag = format!("!{{i32 1, {CODE_OBJECT_VERSION_FLAG}, i32 {}}}", version * 100);

    let mut next_node = 0;
    for text in &mut module.metadata {
        let line = Line::new(text);
        if line.has(CODE_OBJECT_VERSION_FLAG) {
            // From version 5 on, the arguments that a launch adds stay in their places.
            if line.has("400") {
                return Err(Unsupported("code for code object version 4 cannot be lowered".into()));
            }
            *text = format!("{} = {flag}", &line[0]);
            return Ok(());
        }
        next_node = line[0][1..].parse().map_or(next_node, |node: u64| node + 1);
    }

    module.metadata.push(format!("!llvm.module.flags = !{{!{next_node}}}"));
    module.metadata.push(format!("!{next_node} = {flag}"));
    Ok(())
}

/// Portable code claims the features of every GPU at once. Without them it gets those of its GPU.
fn set_features(module: &mut Module, forces_wave64: bool) {
    for text in &mut module.attribute_groups {
        edit(text, |line| {
            if let Some(key) = line.find("\"target-features\"") {
                line.replace_range(key..key + 3, "nounwind");
            }
        });
    }

    if forces_wave64 {
        for function in module.functions.iter_mut().filter(|function| function.is_defined()) {
            edit(&mut function.head, |head| {
                symbols::add_attributes(head, "\"target-features\"=\"+wavefrontsize64\"");
            });
        }
    }
}

/// Turns `%5` into `%"5"`. Numbered values must be defined in order, and named ones need not be.
fn name_numbered_values(module: &mut Module) {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let is_numbered_value = |token: &str| token.strip_prefix('%').is_some_and(is_number);

    // An entry block without a label has the number after those of the parameters.
    for function in module.functions.iter_mut().filter(|function| function.is_defined()) {
        let head = Line::new(&function.head);
        if let Some(signature) = head.signature()
            && !Line::new(&function.body[0])[0].ends_with(':')
        {
            let parameters = signature.arguments.iter();
            let number = parameters.filter(|item| is_numbered_value(&head[item.end - 1])).count();
            function.body.insert(0, format!("{number}:"));
        }
    }

    module.edit_lines(|line| {
        for index in 0..line.len() {
            if is_numbered_value(&line[index]) {
                line.replace(index, format!("%\"{}\"", &line[index][1..]));
            }
        }
        if let Some(number) = line[0].strip_suffix(':')
            && is_number(number)
        {
            line.replace(0, format!("\"{number}\":"));
        }
    });
}
