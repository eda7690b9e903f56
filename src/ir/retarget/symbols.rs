//! The linkage, visibility and attributes of functions and variables.

use crate::ir::line::{Line, edit};
use crate::ir::module::{Module, Variable, is_used_list, source_name};
use crate::ir::{Result, UNSIZED_ARRAY_LENGTH, Unsupported};

/// How the names start of what HIP's headers or a SPIR-V writer define in every module. SPIR-V has
/// no weak linkage, so it exports them.
const DEFINED_EVERYWHERE: [&str; 7] = [
    "@__assert_fail",
    "@__assertfail",
    "@__cxa_deleted_virtual",
    "@__cxa_pure_virtual",
    "@__oclc_",
    "@llvm_",
    "@spirv.llvm_",
];

/// HIP's headers declare these weakly, and nothing defines them.
const COORDINATES: [&str; 4] = ["@threadIdx", "@blockIdx", "@blockDim", "@gridDim"];

/// How the names start of the variables that the host never writes: vtables, the members of
/// `threadIdx` and its like, and compilers' own.
const UNKNOWN_TO_THE_HOST: [&str; 4] =
    ["@_ZT", "@_ZN17__HIP_Coordinates", "@__hip_cuid_", "@__oclc_"];

/// The index of a variable's linkage, after its name and `=`.
const VARIABLE_LINKAGE: usize = 2;
const LINKAGES: [&str; 5] = ["linkonce_odr", "linkonce", "weak_odr", "weak", "common"];

/// Brings a translator's output back to what clang emitted.
pub fn restore_what_spirv_loses(module: &mut Module) -> Result<()> {
    module.edit_lines(|line| line.resize_arrays(UNSIZED_ARRAY_LENGTH, "0"));

    module.variables.retain(|text| !is_used_list(text));
    for text in &mut module.variables {
        edit(text, restore_variable)?;
    }

    for function in &mut module.functions {
        let name = function.name();
        edit(&mut function.head, |head| restore_function(head, &name));

        // Any code may hold a barrier or a shuffle, which must not be moved between branches.
        for text in function.lines() {
            edit(text, |line| {
                if line.signature().is_some_and(|call| !line[call.name].starts_with("@llvm.")) {
                    add_attributes(line, "convergent");
                }
            });
        }
    }
    Ok(())
}

fn restore_variable(line: &mut Line) -> Result<()> {
    let Some(variable) = Variable::of(line) else { return Ok(()) };
    let name = line[0].to_owned();
    if name.starts_with("@llvm.") && !line.has("appending") {
        return Err(Unsupported(format!("the variable {} cannot be lowered", source_name(&name))));
    }

    if variable.is_declaration && COORDINATES.contains(&&*name) {
        line.replace(VARIABLE_LINKAGE, "extern_weak");
    }
    if variable.is_declaration || variable.is_lds || is_local(line) || line.has("appending") {
        return Ok(());
    }

    if starts_with_any(&name, &DEFINED_EVERYWHERE) && !line.has("linkonce_odr") {
        line.insert_after(VARIABLE_LINKAGE - 1, "weak");
    }
    if !starts_with_any(&name, &UNKNOWN_TO_THE_HOST) {
        // The host may look the variable up and write it, so it is neither dropped nor folded.
        line.replace_all("linkonce_odr", "weak_odr");
        line.replace_all("unnamed_addr", "");
        line.insert_after(variable.keyword - 1, "externally_initialized");
    }
    Ok(())
}

fn restore_function(head: &mut Line, name: &str) {
    if &head[0] != "define" || is_local(head) {
        return;
    }

    // What a kernel calls would otherwise be given a stack for recursion.
    let is_kernel = head.has("spir_kernel");
    if is_kernel {
        add_attributes(head, "norecurse");
    }

    // Only the name of a template's instance has its return type.
    let is_template = is_kernel && source_name(name).starts_with("void ");
    if is_kernel && head.has("linkonce_odr") {
        head.replace_all("linkonce_odr", "weak_odr");
    } else if is_template || starts_with_any(name, &DEFINED_EVERYWHERE) {
        head.replace_all("linkonce_odr", "");
        head.insert_after(0, if is_template { "weak_odr" } else { "weak" });
    }
}

/// Shows the runtime the kernels and the host's variables, and hides the rest.
pub fn make_native(module: &mut Module) {
    for text in &mut module.variables {
        edit(text, show_or_hide_variable);
    }
    for function in &mut module.functions {
        edit(&mut function.head, |head| make_head_native(head, &module.metadata));
        for text in &mut function.body {
            edit(text, |line| line.replace_all("spir_func", ""));
        }
    }
}

fn show_or_hide_variable(line: &mut Line) {
    let Some(variable) = Variable::of(line) else { return };
    if is_local(line) || line.has("appending") || line[0].starts_with("@__hip_cuid_") {
        return;
    }

    // A hidden declaration would hide the definition in another module too.
    remove_visibility(line);
    if !variable.is_declaration {
        let visibility = if line.has("externally_initialized") { "protected" } else { "hidden" };
        let has_linkage = LINKAGES.contains(&&line[VARIABLE_LINKAGE]);
        line.insert_after(VARIABLE_LINKAGE - usize::from(!has_linkage), visibility);
    }
}

fn make_head_native(head: &mut Line, metadata: &[String]) {
    let is_global_definition = &head[0] == "define" && !is_local(head);
    remove_visibility(head);
    head.replace_all("spir_func", if is_global_definition { "hidden" } else { "" });
    if !head.has("spir_kernel") {
        return;
    }

    let convention = if is_global_definition { "protected amdgpu_kernel" } else { "amdgpu_kernel" };
    head.replace_all("spir_kernel", convention);
    add_attributes(head, "\"uniform-work-group-size\"=\"true\"");
    for index in 0..head.len() {
        if &head[index] == "!max_work_group_size"
            && let Some(size) = work_group_size(&head[index + 1], metadata)
        {
            add_attributes(head, &format!("\"amdgpu-flat-work-group-size\"=\"1,{size}\""));
        } else if head[index].starts_with("!kernel_arg_") {
            head.replace_range(index..index + 2, "");
        }
    }
}

/// The product of the three sizes in a metadata node.
fn work_group_size(node: &str, metadata: &[String]) -> Option<u64> {
    let start = format!("{node} = ");
    let line = Line::new(metadata.iter().find(|text| text.starts_with(&start))?);

    let mut product = 1_u64;
    for size in line.items(line.find("{")? + 1) {
        product = product.checked_mul(line[size.end - 1].parse().ok()?)?;
    }
    Some(product)
}

/// Adds function attributes to a head or a call.
pub fn add_attributes(line: &mut Line, attributes: &str) {
    let Some(signature) = line.signature() else { return };
    let mut last = signature.end;
    if line[last + 1].ends_with("unnamed_addr") {
        last += 1;
    }
    if &line[last + 1] == "addrspace" {
        last += 4;
    }
    line.insert_after(last, attributes);
}

fn remove_visibility(line: &mut Line) {
    for word in ["hidden", "protected", "dso_local"] {
        line.replace_all(word, "");
    }
}

fn is_local(line: &Line) -> bool {
    line.has("internal") || line.has("private")
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
