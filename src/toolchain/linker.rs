//! The host linker: which program it is, and whose habits it has.

use super::{Clang, MissingTool, Search, is_executable, is_offlink};
use crate::sys::command::Command;
use crate::sys::{file_name, variable};
use crate::target::Triple;
use anyhow::{Result, bail};
use bstr::ByteSlice;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Bfd,
    Gold,
    Lld,
    Mold,
}

pub struct Linker {
    pub path: PathBuf,
    asked: OnceLock<Option<Flavor>>,
}

impl Linker {
    /// The linker at `path` or, if that is offlink itself, the one that it stands in for.
    pub fn named(path: &Path, host: Option<&Triple>) -> Result<Self, MissingTool> {
        let found = which::which(path).ok().filter(|_| path.parent() == Some(Path::new("")));
        let path = found.as_deref().unwrap_or(path);
        if is_offlink(path) {
            Self::behind(&file_name(path), host)
        } else {
            Ok(Self::at(path.into()))
        }
    }

    /// The real linker, when offlink was started as `name`.
    pub fn behind(name: &str, host: Option<&Triple>) -> Result<Self, MissingTool> {
        let chosen =
            variable("OFFLINK_LINKER").map(|name| which::which(&name).unwrap_or(name.into()));
        match chosen {
            Some(path) if !is_offlink(&path) => Ok(Self::at(path)),
            _ => Self::search(
                if name.contains("ld") && !name.contains("offlink") { name } else { "ld" },
                host,
            ),
        }
    }

    /// The linker called `name` that a compiler driver would have found without us.
    pub fn search(name: &str, host: Option<&Triple>) -> Result<Self, MissingTool> {
        let cross = host.filter(|host| host.cpu() != Triple::native().cpu());
        let prefixes = cross.into_iter().flat_map(|host| {
            [host.text().into(), host.canonical().into(), host.canonical().replace("i386", "i686")]
        });
        let names: Vec<_> = prefixes
            .map(|prefix: String| format!("{prefix}-{name}"))
            .chain([name.into()])
            .collect();
        let mut search = Search::new(name);
        if let Some(clang) = Clang::caller() {
            search.in_directory(&clang.directory, &names);
        }
        // GCC lists its own directories here, which is how a cross GCC finds its linker.
        if variable("COLLECT_GCC").is_some() {
            search.in_variable("COMPILER_PATH", &[name.into()]);
        }
        search.in_variable("PATH", &names);
        let package =
            name.strip_prefix("ld.").filter(|n| ["lld", "mold"].contains(n)).unwrap_or("binutils");
        let advice =
            format!("It is usually in the package {package}; OFFLINK_LINKER names the real linker");
        search.first(advice).map(Self::at)
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path, asked: OnceLock::new() }
    }

    /// Fails now rather than after an hour of device linking.
    pub fn check_exists(&self) -> Result<()> {
        if !is_executable(&self.path) {
            let cause = self
                .path
                .metadata()
                .err()
                .map_or("not an executable file".into(), |e| e.to_string());
            bail!("cannot run the host linker {}: {cause}", self.path.display());
        }
        Ok(())
    }

    /// The flavour as far as the file's name gives it away. This starts no process.
    pub fn flavor_by_name(&self) -> Option<Flavor> {
        let by_name = |path: &Path| {
            file_name(path).rsplit(['.', '-']).find_map(|part| match part {
                "bfd" => Some(Flavor::Bfd),
                "gold" => Some(Flavor::Gold),
                "lld" => Some(Flavor::Lld),
                "mold" => Some(Flavor::Mold),
                _ => None,
            })
        };
        by_name(&self.path.canonicalize().ok()?).or_else(|| by_name(&self.path))
    }

    /// The flavour, asking the linker if need be: for choices where a guess could fail the link.
    pub fn flavor(&self) -> Option<Flavor> {
        let ask = || {
            let banner = self.ask("--version");
            // lld and mold both add "compatible with GNU ...".
            let marks = [
                ("LLD", Flavor::Lld),
                ("mold", Flavor::Mold),
                ("GNU gold", Flavor::Gold),
                ("GNU ld", Flavor::Bfd),
            ];
            marks.into_iter().find(|(mark, _)| banner.contains_str(mark)).map(|(_, flavor)| flavor)
        };
        *self.asked.get_or_init(|| self.flavor_by_name().or_else(ask))
    }

    /// A script that names the directories which this linker searches unasked.
    pub fn default_script(&self) -> Vec<u8> {
        match self.flavor() {
            Some(Flavor::Bfd) => {
                let lines = self.ask("--verbose");
                lines
                    .lines_with_terminator()
                    .filter(|line| line.starts_with(b"SEARCH_DIR"))
                    .flatten()
                    .copied()
                    .collect()
            }
            Some(Flavor::Gold) => {
                let own = format!("/{}", Triple::native().canonical());
                let both = |suffix| {
                    format!("SEARCH_DIR(\"=/lib{suffix}\") SEARCH_DIR(\"=/usr/lib{suffix}\")")
                };
                [&own, ""].map(both).concat().into_bytes()
            }
            _ => Vec::new(),
        }
    }

    fn ask(&self, option: &str) -> Vec<u8> {
        let output = Command::new(&self.path).arg(option).to_process().output();
        output.map(|output| output.stdout).unwrap_or_default()
    }
}
