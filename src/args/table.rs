//! Our options and variables. This one table serves the parser and the help, in `own_options.rs`.

use super::options::{ArchiveRule, BitcodeLibrary, ExplainFormat, Options};
use crate::backend::pieces::Policy;
use crate::format::response;
use crate::sys::{joined, path_from};
use crate::target::{Arch, OffloadKind, Triple};
use OptionHandler::{Parse, Set, Switch};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::num::NonZero;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::str::FromStr;

pub struct OptionSpec {
    /// The option, with `=` and a placeholder if it takes a value. The help shows the first.
    pub spellings: &'static [&'static str],
    /// The environment variable that sets the option for a whole build.
    pub variable: Option<&'static str>,
    /// `None` hides the option, where another's help covers it or it has no effect.
    pub help: Option<&'static str>,
    pub handler: OptionHandler,
}

pub enum OptionHandler {
    /// The option takes no value. Its variable may also turn it off.
    Switch(fn(&mut Options, bool)),
    /// The option takes any value.
    Set(fn(&mut Options, &OsStr)),
    /// The option takes a value that may be invalid.
    Parse(fn(&mut Options, &OsStr) -> Result<()>),
}

pub const TABLE: &[OptionSpec] = &[
    // Upstream's options keep their spelling.
    OptionSpec {
        spellings: &["--linker-path=PATH"],
        variable: None,
        help: Some("The host linker"),
        handler: Set(|options, value| options.linker_path = optional_path(value)),
    },
    OptionSpec {
        spellings: &["--host-triple=TRIPLE"],
        variable: None,
        help: Some("The host's target; by default, that of the inputs"),
        handler: Set(set_host_triple),
    },
    OptionSpec {
        spellings: &["--cuda-path=DIR"],
        variable: None,
        help: Some("The CUDA toolkit"),
        handler: Set(|options, value| options.cuda_path = optional_path(value)),
    },
    OptionSpec {
        spellings: &["--device-linker=[TRIPLE=]ARG"],
        variable: None,
        help: Some("An argument for the device linker"),
        handler: Set(|options, value| options.device_linker.add(value)),
    },
    OptionSpec {
        spellings: &["--device-compiler=[TRIPLE=]ARG"],
        variable: None,
        help: Some("A clang flag for the device link"),
        handler: Set(|options, value| options.device_compiler.add(value)),
    },
    OptionSpec {
        spellings: &["--offload-opt=ARG", "-offload-opt=ARG"],
        variable: None,
        help: Some("An option for LLVM in the device link"),
        handler: Set(|options, value| options.llvm_options.push(value.into())),
    },
    OptionSpec {
        spellings: &["--should-extract=ARCH[,ARCH]"],
        variable: None,
        help: Some("Architectures that the link asks for"),
        handler: Set(add_requested),
    },
    OptionSpec {
        spellings: &["--emit-fatbin-only"],
        variable: None,
        help: Some("Write the fat binary to the output, and link no host code"),
        handler: Switch(|options, on| options.emit_fatbin_only = on),
    },
    OptionSpec {
        spellings: &["--sycl-device-link"],
        variable: None,
        help: Some("Write the object that registers the SYCL code, and link no host code"),
        handler: Switch(|options, on| options.sycl_device_link = on),
    },
    OptionSpec {
        spellings: &["--embed-bitcode"],
        variable: None,
        help: Some("Embed linked bitcode, for OpenMP's JIT"),
        handler: Switch(|options, on| options.embed_bitcode = on),
    },
    OptionSpec {
        spellings: &["--compress", "-compress"],
        variable: None,
        help: Some("Compress the images of HIP and CUDA"),
        handler: Switch(|options, on| options.compress = on),
    },
    OptionSpec {
        spellings: &["--compression-level=N", "-compression-level=N"],
        variable: None,
        help: Some("The zstd level; by default 3 for HIP, and LZ4 for CUDA"),
        handler: Parse(set_compression_level),
    },
    OptionSpec {
        spellings: &[],
        variable: Some("COMPRESSED_BUNDLE_FORMAT_VERSION"),
        help: Some("2 or 3; by default 2 unless the size needs 3"),
        handler: Set(|options, value| options.compressed_version = number(value).ok()),
    },
    OptionSpec {
        spellings: &["--override-image=KIND=FILE"],
        variable: None,
        help: Some("Register FILE as the linked image, in place of the inputs' images"),
        handler: Parse(add_override),
    },
    OptionSpec {
        spellings: &["--dry-run"],
        variable: None,
        help: Some("Print the commands, and run none"),
        handler: Switch(|options, on| options.dry_run = on),
    },
    OptionSpec {
        spellings: &["--save-temps"],
        variable: None,
        help: Some("Keep temporary files, in the current directory"),
        handler: Switch(|options, on| options.save_temps = on),
    },
    OptionSpec {
        spellings: &["--print-wrapped-module"],
        variable: None,
        help: Some("Print the registration code as LLVM IR"),
        handler: Switch(|options, on| options.print_module = on),
    },
    OptionSpec {
        spellings: &["--opt-level=O0..O3"],
        variable: None,
        help: Some("From clang 19 and 20: the device link's -O"),
        handler: Parse(add_opt_level),
    },
    OptionSpec {
        spellings: &["--device-debug"],
        variable: None,
        help: Some("From clang 19 and 20: the device link's -g"),
        handler: Switch(|options, _| options.legacy_flags.push("-g".into())),
    },
    OptionSpec {
        spellings: &["--ptxas-arg=ARG"],
        variable: None,
        help: Some("From clang 19 and 20: an argument for ptxas"),
        handler: Set(|options, value| options.ptxas_args.push(value.into())),
    },
    OptionSpec {
        spellings: &["--bitcode-library=KIND-TRIPLE-ARCH=FILE"],
        variable: None,
        help: Some("Bitcode to link into that image"),
        handler: Parse(add_bitcode_library),
    },
    OptionSpec {
        spellings: &["--builtin-bitcode=TRIPLE=FILE"],
        variable: None,
        help: Some("Bitcode to link into that triple's images"),
        handler: Parse(add_bitcode_library),
    },
    OptionSpec {
        spellings: &["--pass-remarks=REGEX"],
        variable: None,
        help: Some("Print LLVM's remarks; also --pass-remarks-missed= and -analysis="),
        handler: Set(|options, value| options.llvm_options.push(joined("-pass-remarks=", value))),
    },
    OptionSpec {
        spellings: &["--pass-remarks-missed=REGEX"],
        variable: None,
        help: None,
        handler: Set(|options, value| {
            options.llvm_options.push(joined("-pass-remarks-missed=", value))
        }),
    },
    OptionSpec {
        spellings: &["--pass-remarks-analysis=REGEX"],
        variable: None,
        help: None,
        handler: Set(|options, value| {
            options.llvm_options.push(joined("-pass-remarks-analysis=", value))
        }),
    },
    // These three are accepted, and have no effect. With `--no-lto`, AMD's clang asks for one file's
    // bitcode to be compiled before the device link; offlink leaves that to the device linker.
    OptionSpec { spellings: &["--no-lto"], variable: None, help: None, handler: Switch(|_, _| {}) },
    OptionSpec {
        spellings: &["--clang-backend"],
        variable: None,
        help: None,
        handler: Switch(|_, _| {}),
    },
    OptionSpec {
        spellings: &["--no-canonical-prefixes"],
        variable: None,
        help: None,
        handler: Switch(|_, _| {}),
    },
    // Ours start with `--wrapper-`, so that they cannot collide with a linker's.
    OptionSpec {
        spellings: &["--wrapper-verbose"],
        variable: Some("OFFLINK_VERBOSE"),
        help: Some("Print the commands as they run"),
        handler: Switch(|options, on| options.verbose = on),
    },
    OptionSpec {
        spellings: &["--wrapper-strict"],
        variable: Some("OFFLINK_STRICT"),
        help: Some("Fail where the program might link and then not work"),
        handler: Switch(|options, on| options.strict = on),
    },
    OptionSpec {
        spellings: &["--wrapper-archives=needed|all"],
        variable: Some("OFFLINK_ARCHIVES"),
        help: Some("Which archive members give their device code"),
        handler: Parse(set_archives),
    },
    OptionSpec {
        spellings: &["--wrapper-llvm-bin=DIR"],
        variable: Some("OFFLINK_LLVM_BIN"),
        help: Some("LLVM's tools; by default, those of the calling clang"),
        handler: Set(|options, value| options.llvm_bin = optional_path(value)),
    },
    // The search for the host linker reads this variable; it is here for the help.
    OptionSpec {
        spellings: &[],
        variable: Some("OFFLINK_LINKER"),
        help: Some("The real linker, when offlink is started in its place"),
        handler: Set(|_, _| {}),
    },
    OptionSpec {
        spellings: &["--wrapper-jobs=N|jobserver"],
        variable: Some("OFFLINK_JOBS"),
        help: Some("Device links at once; by default, ask make or use all cores"),
        handler: Parse(set_jobs),
    },
    OptionSpec {
        spellings: &["--wrapper-cache-dir=DIR"],
        variable: Some("OFFLINK_CACHE_DIR"),
        help: Some("Keep device links in this cache"),
        handler: Set(|options, value| options.cache_dir = optional_path(value)),
    },
    OptionSpec {
        spellings: &["--wrapper-cache-size=SIZE"],
        variable: Some("OFFLINK_CACHE_SIZE"),
        help: Some("The cache's size limit; 5G by default"),
        handler: Parse(set_cache_size),
    },
    OptionSpec {
        spellings: &["--wrapper-pieces=auto|always|never"],
        variable: Some("OFFLINK_PIECES"),
        help: Some("When to compile a GPU's bitcode in parallel, cached pieces"),
        handler: Parse(set_pieces),
    },
    OptionSpec {
        spellings: &["--wrapper-incremental"],
        variable: Some("OFFLINK_INCREMENTAL"),
        help: Some("Link in pieces however small the link is"),
        handler: Switch(|options, on| options.incremental = on),
    },
    OptionSpec {
        spellings: &["--wrapper-no-ptx"],
        variable: Some("OFFLINK_NO_PTX"),
        help: Some("Add no PTX for later GPUs to a CUDA program that is linked with LTO"),
        handler: Switch(|options, on| options.omits_ptx = on),
    },
    OptionSpec {
        spellings: &["--wrapper-launcher=COMMAND"],
        variable: Some("OFFLINK_LAUNCHER"),
        help: Some("Put this before each device tool, such as 'srun -n1'"),
        handler: Set(set_launcher),
    },
    OptionSpec {
        spellings: &["--wrapper-scratch-dir=DIR"],
        variable: Some("OFFLINK_SCRATCH_DIR"),
        help: Some("Where the scratch directory goes; TMPDIR by default"),
        handler: Set(|options, value| options.scratch_dir = optional_path(value)),
    },
    OptionSpec {
        spellings: &["--wrapper-spirv-compile-opts=TEXT"],
        variable: None,
        help: Some("Options for the Intel driver's SPIR-V compiler"),
        handler: Set(|options, value| options.spirv_compile_options = value.into()),
    },
    OptionSpec {
        spellings: &["--wrapper-spirv-link-opts=TEXT"],
        variable: None,
        help: Some("Options for the Intel driver's SPIR-V linker"),
        handler: Set(|options, value| options.spirv_link_options = value.into()),
    },
    OptionSpec {
        spellings: &["--wrapper-explain"],
        variable: None,
        help: Some("Say which image went where, and why; =json for JSON"),
        handler: Switch(|options, _| options.explain = Some(ExplainFormat::Text)),
    },
    OptionSpec {
        spellings: &["--wrapper-explain=text|json"],
        variable: None,
        help: None,
        handler: Parse(set_explain),
    },
    OptionSpec {
        spellings: &["--wrapper-time-trace"],
        variable: None,
        help: Some("Write a Chrome trace to OUTPUT.time-trace, or with =FILE to FILE"),
        handler: Switch(|options, _| options.time_trace = Some(PathBuf::new())),
    },
    OptionSpec {
        spellings: &["--wrapper-time-trace=FILE"],
        variable: None,
        help: None,
        handler: Set(|options, value| options.time_trace = Some(value.into())),
    },
    OptionSpec {
        spellings: &["--wrapper-time-trace-granularity=N"],
        variable: None,
        help: Some("Leave out stages shorter than N microseconds"),
        handler: Parse(set_time_trace_granularity),
    },
    OptionSpec {
        spellings: &["--wrapper-portable"],
        variable: None,
        help: Some("Have clang compile the registration code, as for other hosts"),
        handler: Switch(|options, on| options.portable = on),
    },
];

fn set_host_triple(options: &mut Options, value: &OsStr) {
    options.host_triple = Some(Triple::new(&value.to_string_lossy()));
}

fn add_requested(options: &mut Options, value: &OsStr) {
    options.requested.extend(value.to_string_lossy().split(',').map(Arch::new));
}

fn set_compression_level(options: &mut Options, value: &OsStr) -> Result<()> {
    options.compression_level = Some(number(value)?);
    Ok(())
}

fn add_override(options: &mut Options, value: &OsStr) -> Result<()> {
    let (name, path) = name_and_path(value)?;
    let kind =
        OffloadKind::from_name(&name).context("the kind must be openmp, cuda, hip or sycl")?;
    options.overrides.push((kind, path));
    Ok(())
}

fn add_opt_level(options: &mut Options, value: &OsStr) -> Result<()> {
    if !matches!(value.as_bytes(), [b'O', b'0'..=b'3']) {
        bail!("expected O0, O1, O2 or O3");
    }
    options.legacy_flags.push(joined("-", value));
    Ok(())
}

fn add_bitcode_library(options: &mut Options, value: &OsStr) -> Result<()> {
    let (selector, path) = name_and_path(value)?;
    options.bitcode_libraries.push(BitcodeLibrary { selector, path });
    Ok(())
}

fn set_archives(options: &mut Options, value: &OsStr) -> Result<()> {
    options.archives = match value.as_bytes() {
        b"needed" => ArchiveRule::Needed,
        b"all" => ArchiveRule::All,
        _ => bail!("expected needed or all"),
    };
    Ok(())
}

fn set_pieces(options: &mut Options, value: &OsStr) -> Result<()> {
    options.pieces = match value.as_bytes() {
        b"auto" => Policy::Auto,
        b"always" => Policy::Always,
        b"never" => Policy::Never,
        _ => bail!("expected auto, always or never"),
    };
    Ok(())
}

fn set_jobs(options: &mut Options, value: &OsStr) -> Result<()> {
    if value == "jobserver" {
        options.jobs = None;
        return Ok(());
    }
    let jobs: NonZero<usize> = number(value).context("expected 1 or more, or jobserver")?;
    options.jobs = Some(jobs.get());
    Ok(())
}

fn set_cache_size(options: &mut Options, value: &OsStr) -> Result<()> {
    options.cache_size = Some(crate::cache::parse_size(&value.to_string_lossy())?);
    Ok(())
}

/// The command is quoted like a response file. No shell sees it.
fn set_launcher(options: &mut Options, value: &OsStr) {
    let args = response::split(value.as_bytes());
    options.launcher = args.into_iter().map(OsString::from_vec).collect();
}

fn set_explain(options: &mut Options, value: &OsStr) -> Result<()> {
    options.explain = match value.as_bytes() {
        b"text" => Some(ExplainFormat::Text),
        b"json" => Some(ExplainFormat::Json),
        _ => bail!("expected text or json"),
    };
    Ok(())
}

fn set_time_trace_granularity(options: &mut Options, value: &OsStr) -> Result<()> {
    options.time_trace_granularity = number(value)?;
    Ok(())
}

/// An empty value takes back what a variable or an earlier option set.
fn optional_path(value: &OsStr) -> Option<PathBuf> {
    if value.is_empty() { None } else { Some(value.into()) }
}

fn number<T: FromStr>(value: &OsStr) -> Result<T> {
    match value.to_string_lossy().trim().parse() {
        Ok(number) => Ok(number),
        Err(_) => bail!("'{}' is not a number", value.display()),
    }
}

/// Splits `NAME=FILE`.
fn name_and_path(value: &OsStr) -> Result<(String, PathBuf)> {
    let (name, file) =
        value.as_bytes().split_once_str("=").context("expected a name, '=' and a file")?;
    Ok((name.to_str_lossy().into(), path_from(file).into()))
}
