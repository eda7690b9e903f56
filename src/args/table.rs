//! Our options and variables. This one table parses them and prints their help.

use super::options::{ArchiveRule, BitcodeLibrary, ExplainFormat, Options};
use crate::format::response;
use crate::sys::environment::Environment;
use crate::sys::joined;
use crate::target::{Arch, OffloadKind, Triple};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

enum Action {
    Switch(fn(&mut Options, bool)),
    Set(fn(&mut Options, &OsStr)),
    Parse(fn(&mut Options, &OsStr) -> Result<()>),
}
use Action::{Parse, Set, Switch};

/// The option with its value's placeholder, its variable, its help, and what it does. Either
/// name may be empty; a row without help is another spelling, or has no effect.
type Row = (&'static str, &'static str, &'static str, Action);

#[rustfmt::skip]
const TABLE: &[Row] = &[
    ("--linker-path=PATH", "", "The host linker",
        Set(|o, v| o.linker_path = path(v))),
    ("--host-triple=TRIPLE", "", "The host's target; by default, that of the inputs",
        Set(|o, v| o.host_triple = Some(Triple::new(&v.to_string_lossy())))),
    ("--cuda-path=DIR", "", "The CUDA toolkit",
        Set(|o, v| o.cuda_path = path(v))),
    ("--device-linker=[TRIPLE=]ARG", "", "An argument for the device linker",
        Set(|o, v| o.device_linker.add(v))),
    ("--device-compiler=[TRIPLE=]ARG", "", "A clang flag for the device link",
        Set(|o, v| o.device_compiler.add(v))),
    ("--offload-opt=ARG", "", "An option for LLVM in the device link",
        Set(|o, v| o.llvm_options.push(v.into()))),
    ("-offload-opt=ARG", "", "",
        Set(|o, v| o.llvm_options.push(v.into()))),
    ("--should-extract=ARCH[,ARCH]", "", "Architectures that the link asks for",
        Set(|o, v| o.requested.extend(v.to_string_lossy().split(',').map(Arch::new)))),
    ("--emit-fatbin-only", "", "Write the fat binary to the output, and link no host code",
        Switch(|o, on| o.emit_fatbin_only = on)),
    ("--embed-bitcode", "", "Embed linked bitcode, for OpenMP's JIT",
        Switch(|o, on| o.embed_bitcode = on)),
    ("--compress", "", "Compress the HIP bundle with zstd",
        Switch(|o, on| o.compress = on)),
    ("-compress", "", "",
        Switch(|o, on| o.compress = on)),
    ("--compression-level=N", "", "The zstd level; 3 by default",
        Parse(|o, v| number(v).map(|level| o.compression_level = Some(level)))),
    ("-compression-level=N", "", "",
        Parse(|o, v| number(v).map(|level| o.compression_level = Some(level)))),
    ("", "COMPRESSED_BUNDLE_FORMAT_VERSION", "2 or 3; by default 2 unless the size needs 3",
        Set(|o, v| o.compressed_version = number(v).ok())),
    ("--override-image=KIND=FILE", "", "Register FILE as the linked image, in place of the inputs' images",
        Parse(override_image)),
    ("--dry-run", "", "Print the commands, and run none",
        Switch(|o, on| o.dry_run = on)),
    ("--save-temps", "", "Keep temporary files, in the current directory",
        Switch(|o, on| o.save_temps = on)),
    ("--print-wrapped-module", "", "Print the registration code as LLVM IR",
        Switch(|o, on| o.print_module = on)),
    ("--opt-level=O0..O3", "", "From clang 19 and 20: the device link's -O",
        Parse(opt_level)),
    ("--device-debug", "", "From clang 19 and 20: the device link's -g",
        Switch(|o, _| o.legacy_flags.push("-g".into()))),
    ("--ptxas-arg=ARG", "", "From clang 19 and 20: an argument for ptxas",
        Set(|o, v| o.ptxas_args.push(v.into()))),
    ("--bitcode-library=KIND-TRIPLE-ARCH=FILE", "", "Bitcode to link into that image",
        Parse(bitcode_library)),
    ("--builtin-bitcode=TRIPLE=FILE", "", "Bitcode to link into that triple's images",
        Parse(bitcode_library)),
    ("--pass-remarks=REGEX", "", "Print LLVM's remarks; also --pass-remarks-missed= and -analysis=",
        Set(|o, v| o.llvm_options.push(joined("-pass-remarks=", v)))),
    ("--pass-remarks-missed=REGEX", "", "",
        Set(|o, v| o.llvm_options.push(joined("-pass-remarks-missed=", v)))),
    ("--pass-remarks-analysis=REGEX", "", "",
        Set(|o, v| o.llvm_options.push(joined("-pass-remarks-analysis=", v)))),
    ("--clang-backend", "", "", Switch(|_, _| ())),
    ("--no-canonical-prefixes", "", "", Switch(|_, _| ())),

    ("--wrapper-verbose", "OFFLINK_VERBOSE", "Print the commands as they run",
        Switch(|o, on| o.verbose = on)),
    ("--wrapper-strict", "OFFLINK_STRICT", "Fail where the program might link and then not work",
        Switch(|o, on| o.strict = on)),
    ("--wrapper-archives=needed|all", "OFFLINK_ARCHIVES", "Which archive members give their device code",
        Parse(archives)),
    ("--wrapper-llvm-bin=DIR", "OFFLINK_LLVM_BIN", "LLVM's tools; by default, those of the calling clang",
        Set(|o, v| o.llvm_bin = path(v))),
    ("", "OFFLINK_LINKER", "The real linker, when offlink is started in its place",
        Set(|_, _| ())),
    ("--wrapper-jobs=N|jobserver", "OFFLINK_JOBS", "Device links at once; by default, ask make or use all cores",
        Parse(jobs)),
    ("--wrapper-cache-dir=DIR", "OFFLINK_CACHE_DIR", "Keep device links in this cache",
        Set(|o, v| o.cache_dir = path(v))),
    ("--wrapper-cache-size=SIZE", "OFFLINK_CACHE_SIZE", "The cache's size limit; 5G by default",
        Parse(|o, v| crate::cache::parse_size(&v.to_string_lossy()).map(|size| o.cache_size = Some(size)))),
    ("--wrapper-incremental", "OFFLINK_INCREMENTAL", "Link amdgcn bitcode with ThinLTO; this changes the generated code",
        Switch(|o, on| o.incremental = on)),
    ("--wrapper-launcher=COMMAND", "OFFLINK_LAUNCHER", "Put this before each device job, such as 'srun -n1'",
        Set(|o, v| o.launcher = response::split(v.as_bytes()).into_iter().map(OsString::from_vec).collect())),
    ("--wrapper-scratch-dir=DIR", "OFFLINK_SCRATCH_DIR", "Where the scratch directory goes; TMPDIR by default",
        Set(|o, v| o.scratch_dir = path(v))),
    ("--wrapper-spirv-compile-opts=TEXT", "", "Options for the Intel driver's SPIR-V compiler",
        Set(|o, v| o.spirv_compile_options = v.into())),
    ("--wrapper-spirv-link-opts=TEXT", "", "Options for the Intel driver's SPIR-V linker",
        Set(|o, v| o.spirv_link_options = v.into())),
    ("--wrapper-explain", "", "Say which image went where, and why; =json for JSON",
        Switch(|o, _| o.explain = Some(ExplainFormat::Text))),
    ("--wrapper-explain=text|json", "", "",
        Parse(explain)),
    ("--wrapper-time-trace", "", "Write a Chrome trace to OUTPUT.time-trace, or with =FILE to FILE",
        Switch(|o, _| o.time_trace = Some(PathBuf::new()))),
    ("--wrapper-time-trace=FILE", "", "",
        Set(|o, v| o.time_trace = Some(v.into()))),
    ("--wrapper-time-trace-granularity=N", "", "Leave out stages shorter than N microseconds",
        Parse(|o, v| number(v).map(|least| o.time_trace_granularity = least))),
    ("--wrapper-portable", "", "Have clang compile the registration code, as for other hosts",
        Switch(|o, on| o.portable = on)),
];

/// The options that the variables set, for the command line to override.
pub fn from_environment(environment: &Environment) -> Result<Options> {
    let mut options = Options::default();
    for (_, name, _, action) in TABLE.iter().filter(|row| !row.1.is_empty()) {
        if let Some(value) = environment.variable(name) {
            action.run(&mut options, value).with_context(|| format!("invalid {name}"))?;
        }
    }
    Ok(options)
}

/// Applies `word` if it is one of our options, by its exact name.
pub fn apply(word: &OsStr, options: &mut Options) -> Result<bool> {
    let word = word.as_bytes();
    if !word.starts_with(b"-") {
        return Ok(false);
    }
    for (spelling, _, _, action) in TABLE.iter().filter(|row| !row.0.is_empty()) {
        let value = match spelling.find('=') {
            Some(sign) => word.strip_prefix(&spelling.as_bytes()[..=sign]),
            None => (word == spelling.as_bytes()).then_some(&b"1"[..]),
        };
        if let Some(value) = value {
            action
                .run(options, OsStr::from_bytes(value))
                .with_context(|| format!("invalid {}", word.as_bstr()))?;
            return Ok(true);
        }
    }
    Ok(false)
}

impl Action {
    fn run(&self, options: &mut Options, value: &OsStr) -> Result<()> {
        match self {
            Set(set) => set(options, value),
            Parse(parse) => parse(options, value)?,
            Switch(switch) => match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
                "1" | "true" | "yes" | "on" => switch(options, true),
                "0" | "false" | "no" | "off" => switch(options, false),
                other => bail!("'{other}' is neither 1 nor 0"),
            },
        }
        Ok(())
    }
}

pub fn help() -> String {
    let rows = || TABLE.iter().filter(|row| !row.2.is_empty());
    let mut text = String::from("Link options:\n");
    for (spelling, _, help, _) in rows().filter(|row| !row.0.is_empty()) {
        text += &format!("  {spelling:40} {help}\n");
    }
    text += "\nVariables (an option wins over its variable):\n";
    for (spelling, name, help, _) in rows().filter(|row| !row.1.is_empty()) {
        match spelling.split('=').next() {
            Some("") | None => text += &format!("  {name:40} {help}\n"),
            Some(option) => text += &format!("  {name:40} As {option}\n"),
        }
    }
    text
}

fn path(value: &OsStr) -> Option<PathBuf> {
    (!value.is_empty()).then(|| value.into())
}

fn number<T: std::str::FromStr>(value: &OsStr) -> Result<T> {
    let number = value.to_str().and_then(|text| text.trim().parse().ok());
    number.with_context(|| format!("'{}' is not a number", value.display()))
}

fn pair(value: &OsStr) -> Result<(String, PathBuf)> {
    let (name, file) =
        value.as_bytes().split_once_str("=").context("expected a name, '=' and a file")?;
    Ok((name.to_str_lossy().into(), OsStr::from_bytes(file).into()))
}

fn override_image(options: &mut Options, value: &OsStr) -> Result<()> {
    let (kind, file) = pair(value)?;
    let kind =
        OffloadKind::from_name(&kind).context("the kind must be openmp, cuda, hip or sycl")?;
    options.overrides.push((kind, file));
    Ok(())
}

fn bitcode_library(options: &mut Options, value: &OsStr) -> Result<()> {
    pair(value)
        .map(|(selector, path)| options.bitcode_libraries.push(BitcodeLibrary { selector, path }))
}

fn opt_level(options: &mut Options, value: &OsStr) -> Result<()> {
    let [b'O', b'0'..=b'3'] = value.as_bytes() else { bail!("expected O0, O1, O2 or O3") };
    options.legacy_flags.push(joined("-", value));
    Ok(())
}

fn archives(options: &mut Options, value: &OsStr) -> Result<()> {
    options.archives = match value.as_bytes() {
        b"needed" => ArchiveRule::Needed,
        b"all" => ArchiveRule::All,
        _ => bail!("expected needed or all"),
    };
    Ok(())
}

fn explain(options: &mut Options, value: &OsStr) -> Result<()> {
    options.explain = Some(match value.as_bytes() {
        b"text" => ExplainFormat::Text,
        b"json" => ExplainFormat::Json,
        _ => bail!("expected text or json"),
    });
    Ok(())
}

fn jobs(options: &mut Options, value: &OsStr) -> Result<()> {
    options.jobs = match value.as_bytes() {
        b"jobserver" => None,
        _ => Some(
            number::<std::num::NonZero<usize>>(value)
                .context("expected 1 or more, or jobserver")?
                .get(),
        ),
    };
    Ok(())
}
