//! Values that are passed or returned through a pointer to the stack.
//!
//! From clang 22 on, portable bitcode passes structures as `amdgcn` does, so its functions and native
//! ones can call each other. Older bitcode does not, and SPIR-V does not say what an indirect call
//! passes. There the callee gets a generic pointer and makes its own copy. Such a function gets
//! another name, so that a call from native code is a link error and not a wrong result.

use super::Retarget;
use crate::ir::line::{Line, edit};
use crate::ir::module::{Function, Module, Temporaries, source_name};
use crate::ir::{Result, Unsupported};
use std::collections::HashMap;
use std::ops::Range;

const PRIVATE_POINTER: &str = "ptr addrspace(5)";

/// The end of the name of a function that passes structures in the portable way.
const PORTABLE_SUFFIX: &str = ".spirv";

/// A parameter or an argument that points to a structure.
struct Indirect {
    tokens: Range<usize>,
    /// `byval`, `byref` or `sret`, which the structure's type follows in parentheses.
    attribute: usize,
}

pub fn make_native(
    module: &mut Module,
    settings: Retarget,
    temporaries: &mut Temporaries,
) -> Result<()> {
    if !settings.has_native_calls() {
        let new_names = portable_names(module);
        if settings.meets_native_calls {
            check_calls_are_direct(module, &new_names)?;
        }
        rename(module, &new_names);
    }

    let has_native_calls = settings.has_native_calls();
    for function in &mut module.functions {
        let mut body = Vec::new();
        for mut text in std::mem::take(&mut function.body) {
            body.extend(edit(&mut text, |line| edit_call(line, has_native_calls, temporaries)));
            body.push(text);
        }
        function.body = body;

        let prologue =
            edit(&mut function.head, |head| edit_head(head, has_native_calls, temporaries));
        if function.is_defined() {
            function.body.splice(1..1, prologue);
        }
    }
    Ok(())
}

impl Indirect {
    fn all_in(line: &Line) -> Vec<Self> {
        let mut all = Vec::new();
        for tokens in line.signature().map(|signature| signature.arguments).unwrap_or_default() {
            let is_attribute = |&index: &usize| matches!(&line[index], "byval" | "byref" | "sret");
            if let Some(attribute) = tokens.clone().find(is_attribute) {
                all.push(Self { tokens, attribute });
            }
        }
        all
    }

    fn is_private(&self, line: &Line) -> bool {
        line.address_space_in(line.type_at(self.tokens.start)) == "0"
    }

    fn remove_attribute(&self, line: &mut Line) {
        line.replace_range(self.attribute..line.skip(self.attribute + 1), "");
    }

    /// The index of a parameter's name.
    fn value(&self) -> usize {
        self.tokens.end - 1
    }
}

/// Returns the instructions that must precede the call.
fn edit_call(
    line: &mut Line,
    has_native_calls: bool,
    temporaries: &mut Temporaries,
) -> Vec<String> {
    let mut casts = Vec::new();
    let mut to_the_stack = math_results(line);
    for argument in Indirect::all_in(line) {
        if !has_native_calls {
            argument.remove_attribute(line);
        } else if argument.is_private(line) {
            to_the_stack.push(argument.tokens);
        }
    }

    // A pointer to the stack is never a constant, so its last token is its name.
    for argument in to_the_stack {
        let private = temporaries.next();
        let generic = &line[argument.end - 1];
        casts.push(format!("  {private} = addrspacecast ptr {generic} to {PRIVATE_POINTER}"));
        line.replace(argument.start, PRIVATE_POINTER);
        line.replace(argument.end - 1, private);
    }
    casts
}

/// The private pointers through which AMD's math library returns further results, as `frexp` does.
fn math_results(line: &Line) -> Vec<Range<usize>> {
    let Some(signature) = line.signature() else { return Vec::new() };
    if !line[signature.name].starts_with("@__ocml_") {
        return Vec::new();
    }
    let is_private = |argument: &Range<usize>| line.text(line.type_at(argument.start)) == "ptr";
    signature.arguments.into_iter().filter(is_private).collect()
}

/// Returns the instructions that a definition must start with.
fn edit_head(
    head: &mut Line,
    has_native_calls: bool,
    temporaries: &mut Temporaries,
) -> Vec<String> {
    let is_kernel = head.has("amdgpu_kernel");
    if &head[0] == "declare" {
        for parameter in math_results(head) {
            head.replace(parameter.start, PRIVATE_POINTER);
        }
    }

    let mut prologue = Vec::new();
    for parameter in Indirect::all_in(head) {
        if is_kernel {
            // A kernel's arguments lie in constant memory.
            if parameter.is_private(head) {
                prologue.extend(copy_to_stack(head, &parameter, "ptr addrspace(2)", temporaries));
            }
            head.replace(parameter.attribute, "byref");
        } else if !has_native_calls {
            if &head[parameter.attribute] == "byval" {
                let pointer_type = head.text(head.type_at(parameter.tokens.start));
                prologue.extend(copy_to_stack(head, &parameter, &pointer_type, temporaries));
            }
            parameter.remove_attribute(head);
        } else if parameter.is_private(head) {
            head.replace(parameter.tokens.start, PRIVATE_POINTER);
            if &head[0] == "define" {
                let private = temporaries.next();
                let generic = &head[parameter.value()];
                prologue.push(format!(
                    "  {generic} = addrspacecast {PRIVATE_POINTER} {private} to ptr"
                ));
                head.replace(parameter.value(), private);
            }
        }
    }
    prologue
}

/// Gives `parameter` the type `source_type`, and returns the instructions that copy its structure.
fn copy_to_stack(
    head: &mut Line,
    parameter: &Indirect,
    source_type: &str,
    temporaries: &mut Temporaries,
) -> Vec<String> {
    if &head[0] == "declare" {
        return Vec::new();
    }
    let own_type = head.type_at(parameter.tokens.start);
    let structure = head.text(parameter.attribute + 2..head.skip(parameter.attribute + 1) - 1);
    let alignment = match head.find_in(parameter.tokens.clone(), "align") {
        Some(keyword) => format!(", align {}", &head[keyword + 1]),
        None => ", align 16".into(),
    };

    let [source, copy] = [temporaries.next(), temporaries.next()];
    let size = format!("ptrtoint (ptr getelementptr ({structure}, ptr null, i32 1) to i64)");
    let instructions = vec![
        format!("  {copy} = alloca {structure}{alignment}"),
        format!(
            "  call void @llvm.memcpy(ptr {copy}, {source_type} {source}, i64 {size}, i1 false)"
        ),
        format!(
            "  {} = addrspacecast ptr {copy} to {}",
            &head[parameter.value()],
            head.text(own_type.clone())
        ),
    ];
    head.replace_range(own_type, source_type);
    head.replace(parameter.value(), source);
    instructions
}

/// The new name of each function that passes structures in the portable way.
fn portable_names(module: &Module) -> HashMap<String, String> {
    let mut names = HashMap::new();
    for function in &module.functions {
        let head = Line::new(&function.head);
        if !head.has("amdgpu_kernel") && !Indirect::all_in(&head).is_empty() {
            let name = function.name();
            let unquoted = name[1..].trim_matches('"');
            names.insert(name.clone(), format!("@\"{unquoted}{PORTABLE_SUFFIX}\""));
        }
    }
    names
}

fn rename(module: &mut Module, new_names: &HashMap<String, String>) {
    // In its comdat, an inline function would give way to the native one of its old name.
    for function in &mut module.functions {
        if new_names.contains_key(&function.name()) {
            edit(&mut function.head, |head| {
                if let Some(keyword) = head.find("comdat") {
                    let is_named = &head[keyword + 1] == "(";
                    head.replace_range(keyword..head.skip(keyword + usize::from(is_named)), "");
                }
            });
        }
    }
    module.rename_functions(new_names);
}

/// No name can keep native code from an address.
fn check_calls_are_direct(module: &Module, portable: &HashMap<String, String>) -> Result<()> {
    let unsupported = |what: String| {
        Err(Unsupported(format!(
            "{what} passes a structure in a way that native code does not; \
             only bitcode from clang 22 or later can be mixed with native code there"
        )))
    };

    let bodies = module.functions.iter().flat_map(|function: &Function| &function.body);
    for text in module.variables.iter().chain(bodies) {
        let line = Line::new(text);
        let callee = line.signature().map(|signature| signature.name);
        for index in (0..line.len()).filter(|&index| Some(index) != callee) {
            if portable.contains_key(&line[index]) {
                return unsupported(format!("a pointer to {}", source_name(&line[index])));
            }
        }
        if callee.is_some_and(|callee| line[callee].starts_with('%'))
            && !Indirect::all_in(&line).is_empty()
        {
            return unsupported("an indirect call".into());
        }
    }
    Ok(())
}
