//! The clang flags of a device link, as far as we know what clang's driver would make of them.

use crate::graph::Reads;
use crate::sys::{joined, path_from};
use crate::toolchain::DeviceLibraries;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Flags that change nothing in the command that clang gives a device linker.
const WITHOUT_EFFECT: &[&str] =
    &["-w", "-nogpulib", "--no-offloadlib", "-save-temps", "-Qunused-arguments"];
const PREFIXES_WITHOUT_EFFECT: &[&str] = &["--cuda-path=", "-save-temps="];

/// Each of clang's flags for remarks, and LLVM's option for the same.
const REMARKS: [(&str, &str); 3] = [
    ("-Rpass=", "-pass-remarks="),
    ("-Rpass-missed=", "-pass-remarks-missed="),
    ("-Rpass-analysis=", "-pass-remarks-analysis="),
];

/// LLVM has too many options to list. These words mark those that use files or report.
#[rustfmt::skip]
const SUSPECT_IN_LLVM_OPTION: &[&str] = &[
    "/", "@", "dir", "dump", "dwo", "emit", "file", "list", "load", "optf", "output", "path", "print", "prof",
    "save", "stats", "time", "view",
];

#[derive(Clone, Debug, Default)]
pub struct CompilerFlags {
    /// All of them, for when clang must be run.
    pub given: Vec<OsString>,
    /// Those whose meaning only clang knows.
    pub unknown: Vec<OsString>,
    pub opt_level: Option<u8>,
    pub debug: bool,
    pub verbose: bool,
    /// The user asked for LTO. Bitcode gets it in any case.
    pub lto: bool,
    pub thin_lto: bool,
    pub lto_partitions: Option<u32>,
    pub use_spirv_backend: Option<bool>,
    pub code_object_version: Option<u32>,
    /// Where the user has clang look for AMD's device libraries.
    pub device_library_dirs: Vec<PathBuf>,
    /// Where chipStar is installed, and its passes if they are elsewhere.
    pub hip_path: Option<PathBuf>,
    pub hipspv_pass_plugin: Option<PathBuf>,
    pub ptxas_args: Vec<OsString>,
    /// Options for the LLVM inside the linker.
    pub llvm_options: Vec<OsString>,
}

impl CompilerFlags {
    pub fn parse(given: Vec<OsString>) -> Self {
        let mut flags = Self::default();
        let mut rest = given.iter();
        while let Some(flag) = rest.next() {
            if flag == "-Xcuda-ptxas" {
                flags.ptxas_args.extend(rest.next().cloned());
            } else if let Some(path) = flag.as_bytes().strip_prefix(b"--hip-path=") {
                flags.hip_path = Some(path_from(path).into());
            } else if let Some(path) = flag.as_bytes().strip_prefix(b"--hipspv-pass-plugin=") {
                flags.hipspv_pass_plugin = Some(path_from(path).into());
            } else if let Some(path) = flag.as_bytes().strip_prefix(b"--rocm-device-lib-path=") {
                flags.device_library_dirs.insert(0, path_from(path).into());
            } else if let Some(path) = flag.as_bytes().strip_prefix(b"--rocm-path=") {
                flags.device_library_dirs.push(DeviceLibraries::directory_in(path_from(path)));
            } else if !flags.apply(&flag.to_string_lossy()) {
                flags.unknown.push(flag.clone());
            }
        }

        if flags.needs_clang() {
            // Clang will turn the flags for remarks into LLVM's options itself.
            flags.llvm_options.clear();
        }
        flags.given = given;
        flags
    }

    pub fn needs_clang(&self) -> bool {
        !self.unknown.is_empty()
    }

    /// Returns false if `flag` is unknown.
    fn apply(&mut self, flag: &str) -> bool {
        match flag {
            "-O0" => self.opt_level = Some(0),
            "-O" | "-O1" | "-Og" => self.opt_level = Some(1),
            "-O2" | "-Os" | "-Oz" => self.opt_level = Some(2),
            "-O3" | "-Ofast" => self.opt_level = Some(3),
            "-g" | "-g2" | "-g3" | "-ggdb" | "-ggdb2" | "-ggdb3" => self.debug = true,
            "-gdwarf-4" | "-gdwarf-5" => self.debug = true,
            "-g1" | "-gline-tables-only" => self.debug = true,
            "-g0" | "-gline-directives-only" => self.debug = false,
            "-v" => self.verbose = true,
            "-fno-lto" | "-flto" | "-flto=full" | "-flto=thin" => {
                self.lto = flag != "-fno-lto";
                self.thin_lto = flag == "-flto=thin";
            }
            "-use-spirv-backend" => self.use_spirv_backend = Some(true),
            "-no-use-spirv-backend" => self.use_spirv_backend = Some(false),
            _ => return WITHOUT_EFFECT.contains(&flag) || self.apply_with_value(flag),
        }
        true
    }

    fn apply_with_value(&mut self, flag: &str) -> bool {
        if let Some(count) = flag.strip_prefix("-flto-partitions=") {
            self.lto_partitions = count.parse().ok();
            return self.lto_partitions.is_some();
        }
        if let Some(version) = flag.strip_prefix("-mcode-object-version=") {
            self.code_object_version = version.parse().ok();
            return true;
        }
        for (clang_flag, llvm_option) in REMARKS {
            if let Some(pattern) = flag.strip_prefix(clang_flag) {
                self.llvm_options.push(joined(llvm_option, pattern));
                return true;
            }
        }
        PREFIXES_WITHOUT_EFFECT.iter().any(|prefix| flag.starts_with(prefix))
    }

    /// What clang would tell a linker about LTO for `processor`.
    pub fn lto_args(&self, processor: &str) -> Vec<String> {
        let mut args = Vec::new();
        if !processor.is_empty() {
            args.push(format!("-plugin-opt=mcpu={processor}"));
        }
        if let Some(level) = self.opt_level {
            args.push(format!("-plugin-opt=O{level}"));
        }
        if self.thin_lto {
            args.push("-plugin-opt=thinlto".into());
        }
        args
    }
}

/// What one of LLVM's own options, as given to `-mllvm`, makes a tool read. The same guess serves
/// for the arguments of ptxas.
pub fn reads_of_llvm_option(option: &[u8]) -> Reads {
    let mut parts = option.split(|byte| b"=,: ".contains(byte));
    let names_a_file = parts.any(|part| path_from(part).exists());
    if names_a_file || SUSPECT_IN_LLVM_OPTION.iter().any(|word| option.contains_str(word)) {
        return Reads::Unknown(format!("{} may read or write other files", option.as_bstr()));
    }
    Reads::only_arguments()
}

pub fn reads_of_llvm_options(options: &[OsString]) -> Reads {
    let each = options.iter().map(|option| reads_of_llvm_option(option.as_bytes()));
    each.fold(Reads::only_arguments(), Reads::and)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> CompilerFlags {
        CompilerFlags::parse(flags.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn the_last_flag_of_a_kind_wins() {
        let flags = parse("-O3 -flto=thin -g -Os -flto -g0");

        assert_eq!(flags.lto_args("gfx90a"), ["-plugin-opt=mcpu=gfx90a", "-plugin-opt=O2"]);
        assert!(!flags.debug);
        assert!(!flags.needs_clang());
    }

    #[test]
    fn remarks_are_left_to_clang_when_it_runs() {
        assert_eq!(parse("-Rpass=inline").llvm_options, ["-pass-remarks=inline"]);

        let flags = parse("-Rpass=inline -flto-partitions=many");
        assert_eq!(flags.unknown, ["-flto-partitions=many"]);
        assert!(flags.llvm_options.is_empty());
    }

    #[test]
    fn an_llvm_option_that_may_use_files_has_unknown_reads() {
        assert_eq!(reads_of_llvm_option(b"-inline-threshold=9"), Reads::only_arguments());
        assert!(matches!(reads_of_llvm_option(b"-print-after-all"), Reads::Unknown(_)));
    }
}
