//! A host linker's command line, and what it says about the link.

use crate::format::script::Assignment;
use crate::target::Triple;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Gnu,
    /// `link.exe` and `lld-link`.
    Coff,
}

/// The options that hold for every input that follows, until another option changes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputFlags {
    pub whole_archive: bool,
    pub static_only: bool,
    pub as_needed: bool,
}

/// An input, or an option whose position among the inputs matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputArg {
    File(PathBuf, InputFlags),
    /// The value of `-l`.
    Library(OsString, InputFlags),
    /// The value of `-T`.
    Script(PathBuf, InputFlags),
    Defsym(Assignment),
    StartGroup,
    EndGroup,
    StartLib,
    EndLib,
}

/// The options that bear on which archive members are extracted, wherever they stand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SymbolOptions {
    /// `-u` and its like: symbols that count as undefined although no object refers to them.
    pub undefined: Vec<Vec<u8>>,
    /// `--undefined-glob`.
    pub undefined_patterns: Vec<Vec<u8>>,
    /// `--wrap`.
    pub wrapped: Vec<Vec<u8>>,
    pub entry: Option<Vec<u8>>,
    /// `--fortran-common`, with which lld extracts a member to replace a common symbol.
    pub fortran_common: bool,
}

#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    /// The arguments for the host linker: response files are expanded, and our options are gone.
    pub args: Vec<OsString>,
    pub syntax: Syntax,
    pub input_args: Vec<InputArg>,
    pub symbols: SymbolOptions,

    pub search_dirs: Vec<PathBuf>,
    pub sysroot: Option<PathBuf>,
    /// `-nostdlib`: the linker searches none of its own directories.
    pub no_default_dirs: bool,
    pub rpaths: Vec<OsString>,
    /// The value of `-m`.
    pub emulation: Option<String>,

    pub output: Option<PathBuf>,
    pub relocatable: bool,
    pub shared: bool,
    /// `--build-id` asks for an ID of any style.
    pub build_id: bool,
    pub gc_sections: bool,
    /// `-z start-stop-gc` was given.
    pub start_stop_gc: bool,
    /// Files that the linker writes about the link, which must not name our temporaries.
    pub dependency_file: Option<PathBuf>,
    pub map_file: Option<PathBuf>,
    /// `--version` or `--help`: the linker will link nothing.
    pub is_query: bool,

    /// The values of `-mllvm`.
    pub llvm_options: Vec<OsString>,
    /// The indices of the arguments that we act on, and that no host linker but lld accepts.
    pub lld_only: Vec<usize>,
    pub(super) insertion: Option<usize>,
}

/// A part of an emulation's name, such as `elf64lppc`, and the processor that it stands for.
const EMULATED_CPUS: [(&str, &str); 6] = [
    ("aarch64", "aarch64"),
    ("x86_64", "x86_64"),
    ("lppc", "powerpc64le"),
    ("64lriscv", "riscv64"),
    ("s390", "s390x"),
    ("loongarch", "loongarch64"),
];

impl CommandLine {
    /// The index in `args` at which the registration objects go. That is after the output's name,
    /// as upstream has it, but before any input, so that the libraries they need still follow them.
    pub fn insertion_point(&self) -> usize {
        self.insertion.unwrap_or(self.args.len())
    }

    pub fn has_script(&self) -> bool {
        self.input_args.iter().any(|arg| matches!(arg, InputArg::Script(..)))
    }

    pub fn makes_executable(&self) -> bool {
        !self.shared && !self.relocatable
    }

    pub fn output(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new("a.out"))
    }

    /// The host that `-m` names, where it is one that needs a linker of its own.
    pub fn emulated_host(&self) -> Option<Triple> {
        let emulation = self.emulation.as_deref()?;
        let (_, cpu) = EMULATED_CPUS.iter().find(|(part, _)| emulation.contains(part))?;
        Some(Triple::linux(cpu))
    }
}
