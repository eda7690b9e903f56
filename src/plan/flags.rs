//! The clang flags of a device link, as far as we know what clang would make of them.

use crate::args::Options;
use crate::sys::joined;
use crate::target::Triple;
use std::ffi::OsString;

/// Flags that change nothing in the command that clang gives a device linker.
const WITHOUT_EFFECT: [&str; 9] = [
    "-flto",
    "-flto=full",
    "-fno-lto",
    "-v",
    "-w",
    "-nogpulib",
    "--no-offloadlib",
    "-save-temps",
    "-Qunused-arguments",
];
const PREFIXES_WITHOUT_EFFECT: [&str; 5] = [
    "--cuda-path=",
    "--rocm-path=",
    "-mcode-object-version=",
    "-save-temps=",
    "--rocm-device-lib-path=",
];
const REMARKS: [(&str, &str); 3] = [
    ("-Rpass=", "-pass-remarks="),
    ("-Rpass-missed=", "-pass-remarks-missed="),
    ("-Rpass-analysis=", "-pass-remarks-analysis="),
];

#[derive(Default)]
pub struct Flags {
    /// All of them, for when clang must be run.
    pub given: Vec<OsString>,
    /// One of them has no known mapping, so clang must be run.
    pub has_unknown: bool,
    pub level: Option<u8>,
    pub debug: bool,
    pub thin: bool,
    pub partitions: Option<u32>,
    pub spirv_backend: Option<bool>,
    pub ptxas_args: Vec<OsString>,
    pub llvm_options: Vec<OsString>,
}

impl Flags {
    pub fn new(options: &Options, triple: &Triple) -> Self {
        let given =
            [options.legacy_flags.clone(), options.device_compiler.for_triple(triple)].concat();
        let mut flags = Self { ptxas_args: options.ptxas_args.clone(), ..Self::default() };
        let mut words = given.iter();
        while let Some(word) = words.next() {
            match word.to_str() {
                Some("-Xcuda-ptxas") => flags.ptxas_args.extend(words.next().cloned()),
                text => flags.has_unknown |= text.and_then(|text| flags.note(text)).is_none(),
            }
        }
        if flags.has_unknown {
            // Clang will map the remark flags itself.
            flags.llvm_options.clear();
        }
        flags.llvm_options.extend(options.llvm_options.iter().cloned());
        Self { given, ..flags }
    }

    fn note(&mut self, flag: &str) -> Option<()> {
        if flag.starts_with("-flto=") || flag == "-flto" {
            self.thin = flag == "-flto=thin";
        }
        match flag {
            "-O0" => self.level = Some(0),
            "-O" | "-O1" | "-Og" => self.level = Some(1),
            "-O2" | "-Os" | "-Oz" => self.level = Some(2),
            "-O3" | "-Ofast" => self.level = Some(3),
            "-g" | "-g2" | "-g3" | "-ggdb" | "-ggdb2" | "-ggdb3" | "-gdwarf-4" | "-gdwarf-5" => {
                self.debug = true
            }
            "-g0" | "-g1" | "-gline-tables-only" | "-gline-directives-only" => self.debug = false,
            "-use-spirv-backend" => self.spirv_backend = Some(true),
            "-no-use-spirv-backend" => self.spirv_backend = Some(false),
            "-flto=thin" => {}
            _ if WITHOUT_EFFECT.contains(&flag)
                || PREFIXES_WITHOUT_EFFECT.iter().any(|p| flag.starts_with(p)) => {}
            _ => match flag.strip_prefix("-flto-partitions=") {
                Some(count) => self.partitions = Some(count.parse().ok()?),
                None => {
                    let remark = REMARKS
                        .iter()
                        .find_map(|(clang, llvm)| Some(joined(llvm, flag.strip_prefix(clang)?)));
                    self.llvm_options.push(remark?);
                }
            },
        }
        Some(())
    }

    /// What clang would tell a linker about LTO for `processor`.
    pub fn lto_args(&self, processor: &str) -> Vec<String> {
        let processor = (!processor.is_empty()).then(|| format!("-plugin-opt=mcpu={processor}"));
        let level = self.level.map(|level| format!("-plugin-opt=O{level}"));
        let thin = self.thin.then(|| "-plugin-opt=thinlto".into());
        [processor, level, thin].into_iter().flatten().collect()
    }
}
