//! LLVM's tools. Which LLVM matters: an older one cannot read a newer one's bitcode.

use super::Clang;
use super::caller::OLDEST_SERVED;
use super::search::{IfMissing, MissingTool, ToolSearch, real_directory};
use crate::sys::environment::Environment;
use crate::target::Triple;
use std::path::{Path, PathBuf};

const NEWEST_KNOWN: u32 = 23;

#[derive(Clone)]
pub struct Llvm<'a> {
    environment: &'a Environment,
    /// The user's choice, which is then the only place to look for LLVM's own tools.
    chosen: Option<PathBuf>,
    caller: Option<Clang>,
    /// The major version that made the inputs.
    producer: Option<u32>,
    if_missing: IfMissing,
}

/// How likely a tool is to read the inputs, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Fitting,
    UnknownVersion,
    /// By this many major versions.
    OlderBy(u32),
}

impl<'a> Llvm<'a> {
    pub fn new(
        environment: &'a Environment,
        chosen: Option<PathBuf>,
        caller: Option<Clang>,
        producer: Option<u32>,
    ) -> Self {
        let caller_version = caller.as_ref().and_then(|clang| clang.major);
        let producer = producer.or(caller_version);
        Self { environment, chosen, caller, producer, if_missing: IfMissing::Fail }
    }

    pub fn if_missing(&self, if_missing: IfMissing) -> Self {
        Self { if_missing, ..self.clone() }
    }

    pub fn environment(&self) -> &Environment {
        self.environment
    }

    /// A tool that is part of LLVM.
    pub fn tool(&self, name: &str) -> Result<PathBuf, MissingTool> {
        let mut search = self.search_chosen(name);
        if self.chosen.is_none()
            && let Some(tool) = self.best_installed(&mut search, name)
        {
            return Ok(tool);
        }

        let advice = format!(
            "It is usually in the package {}; \
             --wrapper-llvm-bin= or OFFLINK_LLVM_BIN names LLVM's directory",
            self.package_of(name)
        );
        self.if_missing.apply(search.first(advice))
    }

    /// A tool that works with LLVM but is released apart from it, so `PATH` always counts.
    pub fn companion(&self, name: &str, package: &str) -> Result<PathBuf, MissingTool> {
        let mut search = self.search_chosen(name);
        let is_chosen = search.found().next().is_some();

        // `llvm-spirv` is built on one LLVM and reads its bitcode. `spirv-link` knows no LLVM.
        if !name.starts_with("llvm-") {
            self.search_installed(&mut search, name);
        } else if !is_chosen && let Some(tool) = self.best_installed(&mut search, name) {
            return Ok(tool);
        }
        self.if_missing.apply(search.first(format!("It is usually in the package {package}")))
    }

    /// A companion whose bitcode this LLVM is to read: the newest that is not too new.
    pub fn older_companion(&self, name: &str, advice: &str) -> Result<PathBuf, MissingTool> {
        let mut search = self.search_chosen(name);
        self.search_installed(&mut search, name);
        for major in (OLDEST_SERVED..=NEWEST_KNOWN).rev() {
            search.add_variable(self.environment, "PATH", &[format!("{name}-{major}")]);
        }

        // One that is older than any LLVM that we serve does not know today's SPIR-V.
        let is_usable = |tool: &&PathBuf| {
            self.can_read_output_of(tool)
                && major_of(tool).is_none_or(|major| major >= OLDEST_SERVED)
        };
        let usable = search.found().find(is_usable).cloned();
        self.if_missing.apply(usable.ok_or_else(|| search.missing(advice.into())))
    }

    pub fn can_read_output_of(&self, tool: &Path) -> bool {
        self.producer.is_none_or(|producer| major_of(tool) <= Some(producer))
    }

    /// Whether `tool` is known to be older than the inputs.
    pub fn is_too_old(&self, tool: &Path) -> bool {
        matches!(self.fitness(tool), Fitness::OlderBy(_))
    }

    /// The installations whose libraries the device linker `tool` is given, best first. The
    /// caller's leads, because what it has installed decides which libraries it names.
    pub fn library_owners(&self, tool: &str) -> Vec<Clang> {
        let of_tool = self.tool(tool).ok().and_then(|path| Clang::at(&path));
        self.caller.iter().cloned().chain(of_tool).collect()
    }

    /// Where clang has the device linker `tool` look for the libraries of `triple`: in `lib/TRIPLE`
    /// for the language runtimes, then in the resource directory for compiler-rt.
    pub fn library_dirs(&self, tool: &str, triple: &Triple) -> Vec<PathBuf> {
        let owners = self.library_owners(tool);
        let for_triple = |lib: PathBuf| {
            triple.spellings().iter().map(|name| lib.join(name)).find(|path| path.is_dir())
        };

        let runtimes = owners.iter().map(Clang::lib_dir).find_map(for_triple);
        let mut resource_dirs = owners.iter().filter_map(Clang::resource_dir);
        let compiler_rt = resource_dirs.find_map(|directory| for_triple(directory.join("lib")));
        runtimes.into_iter().chain(compiler_rt).collect()
    }

    /// The `bin` directory of every LLVM that can be found, best first.
    pub fn installations(&self) -> Vec<PathBuf> {
        let mut found = Vec::from_iter(self.chosen.clone());
        if let Some(clang) = self.environment.find_program("clang") {
            found.extend(real_directory(&clang));
        }

        for major in (OLDEST_SERVED..=NEWEST_KNOWN).rev() {
            for directory in self.directories_of(major) {
                if !found.contains(&directory) {
                    found.push(directory);
                }
            }
        }

        // An older LLVM still links the objects of its own HIP driver.
        let rocm = self.of_rocm().map(|rocm| rocm.directory);
        found.extend(rocm.filter(|directory| !found.contains(directory)));
        found
    }

    fn search_chosen(&self, name: &str) -> ToolSearch {
        let mut search = ToolSearch::new(name);
        if let Some(directory) = &self.chosen {
            search.add_directory(directory, &spellings(name, self.producer));
        }
        search
    }

    fn search_installed(&self, search: &mut ToolSearch, name: &str) {
        if let Some(caller) = &self.caller {
            search.add_directory(&caller.directory, &spellings(name, caller.major));
        }

        let mut names = spellings(name, self.producer);
        if let Some(major) = self.producer {
            for directory in self.directories_of(major) {
                search.add_directory(&directory, &names);
            }
        }

        // On PATH the plain name could be any version, so the numbered name goes first.
        names.reverse();
        search.add_variable(self.environment, "PATH", &names);
    }

    /// A newer LLVM reads older bitcode, and conda's clangs come without a linker.
    fn search_newer(&self, search: &mut ToolSearch, name: &str) {
        let next_version = self.producer.map_or(OLDEST_SERVED, |major| major.saturating_add(1));
        for major in next_version..=NEWEST_KNOWN {
            for directory in self.directories_of(major) {
                search.add_guess(directory.join(name));
            }
            if let Some(numbered) = self.environment.find_program(format!("{name}-{major}")) {
                search.add_guess(numbered);
            }
        }
    }

    /// The first tool that can read the inputs, or else the one that comes closest.
    fn best_installed(&self, search: &mut ToolSearch, name: &str) -> Option<PathBuf> {
        self.search_installed(search, name);
        if let Some(tool) = search.found().find(|tool| self.fitness(tool) == Fitness::Fitting) {
            return Some(tool.clone());
        }

        self.search_newer(search, name);
        search.found().min_by_key(|tool| self.fitness(tool)).cloned()
    }

    fn fitness(&self, tool: &Path) -> Fitness {
        let Some(producer) = self.producer else { return Fitness::Fitting };
        let is_beside_caller =
            self.caller.as_ref().is_some_and(|caller| tool.parent() == Some(&caller.directory));

        match major_of(tool) {
            Some(major) if major < producer => Fitness::OlderBy(producer - major),
            None if !is_beside_caller => Fitness::UnknownVersion,
            _ => Fitness::Fitting,
        }
    }

    /// The Debian package that holds `tool`.
    fn package_of(&self, tool: &str) -> String {
        let package = match tool {
            "ld.lld" => "lld",
            "clang" => "clang",
            _ if tool.starts_with("clang-") => "clang-tools",
            _ => "llvm",
        };
        match self.producer {
            Some(major) => format!("{package}-{major}"),
            None => package.into(),
        }
    }

    /// Where LLVM `major` is: beside such a clang on `PATH`, where distributions put it, or in
    /// ROCm. That comes last, since it may be a snapshot that cannot read the release's bitcode.
    fn directories_of(&self, major: u32) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        for name in spellings("clang", Some(major)) {
            if let Some(program) = self.environment.find_program(name)
                && let Some(clang) = Clang::at(&program)
                && clang.major == Some(major)
            {
                directories.push(clang.directory);
            }
        }

        directories.extend(packaged_directories(major).into_iter().filter(|bin| bin.is_dir()));
        let rocm = self.of_rocm().filter(|rocm| rocm.major == Some(major));
        directories.extend(rocm.map(|rocm| rocm.directory));
        directories
    }

    fn of_rocm(&self) -> Option<Clang> {
        Clang::at(&self.environment.rocm_directory().join("llvm/bin/clang"))
    }
}

fn major_of(tool: &Path) -> Option<u32> {
    Clang::at(tool)?.major
}

/// `opt` and `opt-22`.
fn spellings(name: &str, major: Option<u32>) -> Vec<String> {
    match major {
        Some(major) => vec![name.into(), format!("{name}-{major}")],
        None => vec![name.into()],
    }
}

/// Where Debian, Fedora, Gentoo and Arch install LLVM `major`.
fn packaged_directories(major: u32) -> [PathBuf; 4] {
    let prefixes = ["/usr/lib/llvm-", "/usr/lib64/llvm", "/usr/lib/llvm/", "/usr/lib/llvm"];
    prefixes.map(|prefix| format!("{prefix}{major}/bin").into())
}
