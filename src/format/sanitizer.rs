//! The names by which a sanitizer's runtime is known. A process has one such runtime, in its
//! executable, and instrumented shared objects leave the runtime's symbols undefined.

/// The interface of each of compiler-rt's runtimes is `__NAME_*`.
#[rustfmt::skip]
const INTERFACES: [&str; 15] = [
    "asan", "dfsan", "hwasan", "lsan", "memprof", "msan", "nsan", "rtsan", "safestack", "sancov",
    "sanitizer", "tsan", "tysan", "ubsan", "xray",
];

/// The parts of compiler-rt that clang's driver links into every shared object that needs them.
const LINKED_EVERYWHERE: [&str; 4] = ["asan_static", "builtins", "profile", "stats_client"];

const GCC_RUNTIMES: [&str; 5] =
    ["libasan.a", "libhwasan.a", "liblsan.a", "libtsan.a", "libubsan.a"];

pub fn is_runtime_symbol(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"__") else { return false };
    let first_word = rest.split(|&byte| byte == b'_').next().unwrap_or_default();
    INTERFACES.iter().any(|interface| interface.as_bytes() == first_word)
}

/// Whether the file called `name` is a static runtime, which only an executable may hold.
pub fn is_runtime_archive(name: &str) -> bool {
    let Some(component) = name.strip_prefix("libclang_rt.") else {
        return GCC_RUNTIMES.contains(&name);
    };
    name.ends_with(".a") && !LINKED_EVERYWHERE.iter().any(|part| component.starts_with(part))
}
