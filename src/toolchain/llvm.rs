//! LLVM's tools. Which LLVM matters: an older one cannot read a newer one's bitcode.

use super::{Clang, MissingTool, Search};
use crate::target::Triple;
use std::path::{Path, PathBuf};

const NEWEST_KNOWN: u32 = 23;

pub struct Llvm {
    /// The user's choice, which is then the only place to look.
    chosen: Option<PathBuf>,
    caller: Option<Clang>,
    /// The major version that made the inputs.
    producer: Option<u32>,
}

impl Llvm {
    pub fn new(chosen: Option<PathBuf>, caller: Option<Clang>, producer: Option<u32>) -> Self {
        Self {
            chosen,
            producer: producer.or(caller.as_ref().and_then(|clang| clang.major)),
            caller,
        }
    }

    pub fn tool(&self, name: &str) -> Result<PathBuf, MissingTool> {
        let search = self.search(name, self.chosen.is_none());
        let is_too_old = |tool: &Path| {
            Clang::at(tool)
                .and_then(|llvm| llvm.major)
                .is_some_and(|major| Some(major) < self.producer)
        };
        if let Some(tool) = search.found().find(|tool| self.chosen.is_some() || !is_too_old(tool)) {
            return Ok(tool);
        }
        let package = match name {
            "ld.lld" => "lld",
            "clang" => "clang",
            _ if name.starts_with("clang-") => "clang-tools",
            _ => "llvm",
        };
        let suffix = self.producer.map_or(String::new(), |major| format!("-{major}"));
        search.first(format!(
            "It is usually in the package {package}{suffix}; \
             --wrapper-llvm-bin= or OFFLINK_LLVM_BIN names LLVM's directory"
        ))
    }

    /// A tool that works with LLVM but is released apart from it, so `PATH` always counts.
    pub fn companion(&self, name: &str, package: &str) -> Result<PathBuf, MissingTool> {
        self.search(name, true).first(format!("It is usually in the package {package}"))
    }

    /// Where clang has the device linker look for the libraries of `triple`.
    pub fn library_directory(&self, tool: &Path, triple: &Triple) -> Option<PathBuf> {
        let beside_tool = super::real_directory(tool);
        let bins = self.caller.iter().map(|clang| &clang.directory).chain(&beside_tool);
        bins.filter_map(|bin| Some(bin.parent()?.join("lib").join(triple.text())))
            .find(|lib| lib.is_dir())
    }

    fn search(&self, name: &str, everywhere: bool) -> Search {
        let names = |major: Option<u32>| -> Vec<String> {
            [name.into()].into_iter().chain(major.map(|major| format!("{name}-{major}"))).collect()
        };
        let mut search = Search::new(name);
        if let Some(directory) = &self.chosen {
            search.in_directory(directory, &names(self.producer));
        }
        if !everywhere {
            return search;
        }
        if let Some(caller) = &self.caller {
            search.in_directory(&caller.directory, &names(caller.major));
        }
        for directory in self.producer.into_iter().flat_map(directories_of) {
            search.in_directory(&directory, &names(self.producer));
        }
        // On PATH the plain name could be any version.
        search.in_variable("PATH", &names(self.producer).into_iter().rev().collect::<Vec<_>>());
        // A newer LLVM reads older bitcode, and conda's clangs come without a linker.
        let newer = self.producer.map_or(19, |major| major.saturating_add(1))..=NEWEST_KNOWN;
        search.candidates.extend(newer.flat_map(packaged).map(|directory| directory.join(name)));
        search
    }

    /// Every LLVM that can be found, best first.
    pub fn installations(&self) -> Vec<PathBuf> {
        let mut found: Vec<_> = self.chosen.iter().cloned().collect();
        found.extend(which::which("clang").ok().as_deref().and_then(super::real_directory));
        for directory in (19..=NEWEST_KNOWN).rev().flat_map(directories_of) {
            if !found.contains(&directory) {
                found.push(directory);
            }
        }
        found
    }
}

/// Where LLVM `major` is: beside such a clang on `PATH`, or where distributions put it.
fn directories_of(major: u32) -> Vec<PathBuf> {
    let on_path =
        ["clang".into(), format!("clang-{major}")].map(|name| Clang::at(&which::which(name).ok()?));
    let on_path = on_path.into_iter().flatten().filter(|clang| clang.major == Some(major));
    on_path.map(|clang| clang.directory).chain(packaged(major).filter(|bin| bin.is_dir())).collect()
}

/// Debian, Fedora, Gentoo and Arch.
fn packaged(major: u32) -> impl Iterator<Item = PathBuf> {
    ["lib/llvm-", "lib64/llvm", "lib/llvm/", "lib/llvm"]
        .into_iter()
        .map(move |p| format!("/usr/{p}{major}/bin").into())
}
