use super::*;

const FROM_SPIRV: Retarget = Retarget {
    producer: None,
    code_object_version: 5,
    forces_wave64: false,
    meets_native_calls: false,
};

fn translated(text: &str) -> Result<String> {
    retarget(&format!("target triple = \"spir64-unknown-unknown\"\n{text}"), FROM_SPIRV)
}

/// What becomes of one instruction, without its indentation.
fn instructions(instruction: &str) -> Result<Vec<String>> {
    let text = translated(&format!("define spir_func void @f() {{\nentry:\n  {instruction}\n}}"))?;
    let body = Module::parse(&text).functions.swap_remove(0).body;
    Ok(body[1..].iter().map(|line| line.trim().into()).collect())
}

#[test]
fn strings_and_names_that_look_like_ir_stay() {
    let variable = r#"@"addrspace(4) spir_func" = private addrspace(1) constant [20 x i8] c"ptr addrspace(4) %0;""#;
    assert!(translated(variable).unwrap().lines().any(|line| line == variable));

    let assembly = r#"call void asm "alloca ptr addrspace(2) %1 spir_func", ""()"#;
    assert_eq!(instructions(assembly).unwrap(), [format!("{assembly} convergent")]);
}

#[test]
fn the_stack_is_reached_through_generic_pointers() {
    assert_eq!(
        instructions("%a = alloca ptr addrspace(2), align 8, !spirv.Decorations !0").unwrap(),
        [
            "%offlink.1 = alloca ptr addrspace(4), align 8, addrspace(5), !spirv.Decorations !0",
            "%a = addrspacecast ptr addrspace(5) %offlink.1 to ptr"
        ]
    );
    assert_eq!(
        instructions("%g = addrspacecast ptr %a to ptr addrspace(4)").unwrap(),
        ["%g = bitcast ptr %a to ptr addrspace(0)"]
    );
}

#[test]
fn an_exchange_keeps_its_operands_apart() {
    let call = "%old = call spir_func i64 @_Z29__spirv_AtomicCompareExchangePU3AS1liiill\
                (ptr addrspace(1) %p, i32 3, i32 776, i32 2, i64 %new, i64 %expected)";
    assert_eq!(
        instructions(call).unwrap()[0],
        "%offlink.1 = cmpxchg ptr addrspace(1) %p, i64 %expected, i64 %new \
         syncscope(\"wavefront\") acq_rel acquire, align 8"
    );
}

#[test]
fn a_scope_that_is_computed_is_refused() {
    let error = instructions("call spir_func void @_Z21__spirv_MemoryBarrierii(i32 %scope, i32 2)");
    assert!(error.unwrap_err().0.contains("MemoryBarrier has a scope or an order that is not a"));
}

#[test]
fn an_unknown_address_space_is_refused() {
    let error = instructions("%v = load i32, ptr addrspace(7) %p").unwrap_err();
    assert_eq!(error.0, "a pointer into address space 7 cannot be lowered");
}

#[test]
fn a_callee_copies_the_structure_that_it_takes_by_value() {
    let text =
        translated("define spir_func void @f(ptr byval(%S) align 4 %0) {\n  ret void\n}").unwrap();
    let function = &Module::parse(&text).functions[0];

    assert_eq!(
        function.head,
        "define hidden void @\"f.spirv\"(ptr align 4 %offlink.1) convergent {"
    );
    assert_eq!(function.body[0], "\"1\":");
    assert!(function.body[3].contains("@llvm.memcpy(ptr %offlink.2, ptr %offlink.1,"));
}
