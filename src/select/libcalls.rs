//! Runtime library calls: functions that a code generator calls although the source did not.
//!
//! No symbol table of an LTO input shows these references, since they arise only when the linker
//! compiles it. The kinds are those of LLVM's `RuntimeLibcalls.td` and `SimplifyLibCalls.cpp`.

use bstr::ByteSlice;

#[rustfmt::skip]
const C_FUNCTIONS: &[&str] = &[
    "_Unwind_Resume", "bcmp", "calloc", "fputc", "fputs", "fwrite", "memchr", "memcmp", "memcpy",
    "memmove", "memset", "putchar", "puts", "stpcpy", "strchr", "strcpy", "strlen",
];

/// Each of these also comes with `f` and `l` at its end.
#[rustfmt::skip]
const MATH_FUNCTIONS: &[&str] = &[
    "acos", "asin", "atan", "atan2", "cbrt", "ceil", "copysign", "cos", "cosh", "exp", "exp10", "exp2",
    "floor", "fma", "fmax", "fmaximum", "fmin", "fminimum", "fmod", "frexp", "ldexp", "llrint",
    "llround", "log", "log10", "log2", "lrint", "lround", "modf", "nearbyint", "pow", "rint", "round",
    "roundeven", "sin", "sincos", "sinh", "sqrt", "tan", "tanh", "trunc",
];

/// What follows the two underscores in a family of helpers, as in `__atomic_load_16`.
const HELPER_FAMILIES: &[&str] =
    &["aarch64_", "aeabi_", "atomic_", "emutls_", "stack_chk_", "sync_"];

/// The arithmetic helpers of libgcc and compiler-rt end in one of GCC's machine modes, and perhaps
/// a count of operands, as `__divti3` and `__fixdfsi` do.
const MACHINE_MODES: &[&str] =
    &["si", "di", "ti", "bf", "hf", "sf", "df", "xf", "tf", "kf", "sc", "dc", "xc", "tc"];

pub fn is_libcall(name: &[u8]) -> bool {
    let Ok(name) = name.to_str() else { return false };
    match name.strip_prefix("__") {
        Some(helper) => is_helper(helper),
        None => C_FUNCTIONS.contains(&name) || is_math_function(name),
    }
}

fn is_math_function(name: &str) -> bool {
    let for_double = name.strip_suffix(['f', 'l']).unwrap_or(name);
    MATH_FUNCTIONS.contains(&name) || MATH_FUNCTIONS.contains(&for_double)
}

fn is_helper(name: &str) -> bool {
    if HELPER_FAMILIES.iter().any(|family| name.starts_with(family)) {
        return true;
    }
    let operation = name.strip_suffix(['2', '3', '4']).unwrap_or(name);
    operation.bytes().all(|byte| byte.is_ascii_lowercase())
        && MACHINE_MODES.iter().any(|mode| operation.ends_with(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libcalls_differ_from_the_functions_of_a_program() {
        for name in
            ["memcpy", "ceil", "ceill", "modf", "fmodf", "__powidf2", "__fixdfsi", "__sync_x"]
        {
            assert!(is_libcall(name.as_bytes()), "{name}");
        }
        for name in ["main", "expand", "multi3", "__wrap_pdf", "__libc_start_main", "_Z3sinf"] {
            assert!(!is_libcall(name.as_bytes()), "{name}");
        }
    }
}
