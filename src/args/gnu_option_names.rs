//! The long options of GNU ld, gold, lld and mold, as far as we must know them. Each list is sorted.
//!
//! GNU ld's are apart, since only that linker takes abbreviations.

/// Every option of GNU ld whose value may be the next argument.
#[rustfmt::skip]
pub const GNU_LD_WITH_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment",
    "architecture", "assert", "audit", "auxiliary", "compress-debug-sections", "ctf-share-types",
    "dT", "default-script", "defsym", "depaudit", "dependency-file", "dll-search-prefix",
    "dynamic-linker", "dynamic-list", "entry", "error-handling-script", "exclude-libs",
    "export-dynamic-symbol", "export-dynamic-symbol-list", "file-alignment", "filter", "fini",
    "format", "gpsize", "hash-size", "hash-style", "heap", "ignore-unresolved-symbol", "image-base",
    "init", "just-symbols", "library", "library-path", "major-image-version", "major-os-version",
    "major-subsystem-version", "max-cache-size", "minor-image-version", "minor-os-version",
    "minor-subsystem-version", "mri-script", "oformat", "orphan-handling", "out-implib", "output",
    "output-def", "plugin", "plugin-opt", "require-defined", "retain-symbols-file", "rpath",
    "rpath-link", "script", "section-alignment", "section-start", "soname", "sort-section",
    "spare-dynamic-tags", "stack", "subsystem", "sysroot", "task-link", "trace-symbol", "undefined",
    "unresolved-symbols", "version-exports-section", "version-script", "wrap",
];

/// The same for the other three linkers.
#[rustfmt::skip]
pub const OTHER_WITH_VALUE: &[&str] = &[
    "android-memtag-mode", "build-id-chunk-size-for-treehash",
    "build-id-min-file-size-for-treehash", "call-graph-ordering-file", "chroot",
    "compress-sections", "directory", "error-limit", "filler", "hash-bucket-empty-fraction", "icf",
    "icf-iterations", "in-implib", "incremental-base", "incremental-patch", "irpgo-profile",
    "keep-unique", "load-pass-plugin", "lto-known-safe-vtables", "mllvm", "opt-remarks-filename",
    "opt-remarks-format", "opt-remarks-hotness-threshold", "opt-remarks-passes", "pack-dyn-relocs",
    "print-symbol-counts", "print-symbol-order", "remap-inputs", "remap-inputs-file", "reproduce",
    "rosegment-gap", "rsp-quoting", "section-ordering-file", "spare-program-headers",
    "split-stack-adjust-size", "stub-group-size", "symbol-ordering-file", "target2",
    "thinlto-cache-policy", "thinlto-distributor-arg", "thinlto-remote-compiler-arg",
    "thinlto-remote-compiler-prepend-arg", "thread-count", "thread-count-final",
    "thread-count-initial", "thread-count-middle", "time-trace-granularity", "undefined-glob",
    "warn-backrefs-exclude", "why-live",
];

/// GNU ld's switches that we act on, and those that would pass for an abbreviation, as `--trace`
/// would for `--trace-symbol`.
#[rustfmt::skip]
pub const GNU_LD_SWITCHES: &[&str] = &[
    "Bdynamic", "Bshareable", "Bstatic", "Ur", "as-needed", "build-id", "call_shared", "dn", "dy",
    "end-group", "export-dynamic", "gc-sections", "help", "nmagic", "no-as-needed",
    "no-gc-sections", "no-whole-archive", "non_shared", "nostdlib", "omagic", "pop-state",
    "push-state", "relocatable", "shared", "start-group", "static", "trace", "version",
    "whole-archive",
];

/// The other linkers' switches that we act on.
#[rustfmt::skip]
pub const OTHER_SWITCHES: &[&str] = &[
    "dependent-libraries", "end-lib", "fortran-common", "no-dependent-libraries",
    "no-fortran-common", "save-temps", "start-lib",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_are_sorted_for_binary_search() {
        for list in [GNU_LD_WITH_VALUE, OTHER_WITH_VALUE, GNU_LD_SWITCHES, OTHER_SWITCHES] {
            assert!(list.is_sorted());
        }
    }
}
