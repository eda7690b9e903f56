//! The host linker: which program it is, and which of the known linkers it behaves like.

use super::search::{MissingTool, ToolSearch, is_executable, is_offlink};
use super::{Clang, choice_of_clang, interception};
use crate::format::major_version;
use crate::sys::environment::Environment;
use crate::sys::file_name;
use crate::target::Triple;
use anyhow::{Result, bail};
use bstr::ByteSlice;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Bfd,
    Gold,
    Lld,
    Mold,
}

impl Flavor {
    /// The flavour of a program called `ld.gold` or `x86_64-linux-gnu-ld.bfd`.
    fn from_name(program: &Path) -> Option<Self> {
        file_name(program).rsplit(['.', '-']).find_map(|part| match part {
            "bfd" => Some(Self::Bfd),
            "gold" => Some(Self::Gold),
            "lld" => Some(Self::Lld),
            "mold" => Some(Self::Mold),
            _ => None,
        })
    }

    /// The flavour that printed `banner` for `--version`.
    fn from_banner(banner: &[u8]) -> Option<Self> {
        // lld and mold both add "compatible with GNU ...", so they go first.
        let marks = [
            ("LLD", Self::Lld),
            ("mold", Self::Mold),
            ("GNU gold", Self::Gold),
            ("GNU ld", Self::Bfd),
        ];
        for (mark, flavor) in marks {
            if banner.contains_str(mark) {
                return Some(flavor);
            }
        }
        None
    }
}

pub struct Linker {
    pub path: PathBuf,
    /// What it prints for `--version`.
    banner: OnceLock<Vec<u8>>,
}

impl Linker {
    pub fn at(path: PathBuf) -> Self {
        Self { path, banner: OnceLock::new() }
    }

    /// The linker that runs when `path` is started. Under `mold -run`, a preloaded library starts
    /// mold in place of any program with a linker's usual name (`is_ld` in `mold-wrapper.c`).
    fn started_as(environment: &Environment, path: PathBuf) -> Self {
        let preloaded = environment.variable("LD_PRELOAD").unwrap_or_default();
        if preloaded.as_encoded_bytes().contains_str("mold-wrapper.so")
            && let Some(mold) = environment.variable("MOLD_PATH")
            && ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"].contains(&&*file_name(&path))
        {
            return Self::at(mold.into());
        }
        Self::at(path)
    }

    /// The linker at `path` or, if that is offlink itself, the one that it stands in for.
    pub fn named(
        environment: &Environment,
        path: &Path,
        host: Option<&Triple>,
    ) -> Result<Self, MissingTool> {
        let mut path = path.to_owned();
        let is_bare_name = path.parent() == Some(Path::new(""));
        if is_bare_name && let Some(found) = environment.find_program(&path) {
            path = found;
        }

        if is_offlink(&path) {
            return Self::behind(environment, &file_name(&path), host);
        }
        Ok(Self::started_as(environment, path))
    }

    /// The real linker, when offlink was started as `name`.
    pub fn behind(
        environment: &Environment,
        name: &str,
        host: Option<&Triple>,
    ) -> Result<Self, MissingTool> {
        if let Some(chosen) = environment.variable("OFFLINK_LINKER") {
            let path = environment.find_program(chosen).unwrap_or(chosen.into());
            if !is_offlink(&path) {
                return Ok(Self::started_as(environment, path));
            }
        }

        // Asking costs as much as starting clang, so a native link with `-B` relies on the search.
        let name = real_name(name);
        let is_native = host.is_some_and(|host| *host == Triple::native());
        if (!is_native || interception::is_in_compiler_path(environment))
            && let Some(path) = choice_of_clang(environment, name)
        {
            return Ok(Self::started_as(environment, path));
        }
        Self::search(environment, name, host)
    }

    /// The linker called `name` that a compiler driver would have found without us.
    pub fn search(
        environment: &Environment,
        name: &str,
        host: Option<&Triple>,
    ) -> Result<Self, MissingTool> {
        let names = names_for_host(name, host);
        let mut search = ToolSearch::new(name);
        if let Some(clang) = Clang::caller(environment) {
            search.add_directory(&clang.directory, &names);
        }
        // GCC lists its own directories here, which is how a cross GCC finds its linker.
        if environment.variable("COLLECT_GCC").is_some() {
            search.add_variable(environment, "COMPILER_PATH", &[name.into()]);
        }
        if let Some(target) = cross_gcc_target(environment) {
            search.add_variable(environment, "PATH", &[format!("{target}-{name}")]);
        }
        search.add_variable(environment, "PATH", &names);

        let package = match name {
            "ld.lld" => "lld",
            "ld.mold" => "mold",
            _ => "binutils",
        };
        let advice =
            format!("It is usually in the package {package}; OFFLINK_LINKER names the real linker");
        Ok(Self::started_as(environment, search.first(advice)?))
    }

    /// Fails now rather than after an hour of device linking.
    pub fn check_exists(&self) -> Result<()> {
        if is_executable(&self.path) {
            return Ok(());
        }
        let cause = match self.path.metadata() {
            Ok(_) => "not an executable file".into(),
            Err(error) => error.to_string(),
        };
        bail!("cannot run the host linker {}: {cause}", self.path.display())
    }

    /// The flavour as far as the file's name gives it away. This starts no process.
    pub fn flavor_by_name(&self) -> Option<Flavor> {
        let real = self.path.canonicalize().ok()?;
        Flavor::from_name(&real).or_else(|| Flavor::from_name(&self.path))
    }

    /// The flavour, asking the linker if its name says nothing, or is that of a script, which
    /// could run any linker.
    pub fn flavor(&self) -> Option<Flavor> {
        let by_name = self.flavor_by_name();
        if by_name.is_some() && !self.is_script() {
            return by_name;
        }
        Flavor::from_banner(self.banner()).or(by_name)
    }

    /// The major version, if the linker is mold. This starts a process.
    pub fn mold_version(&self) -> Option<u32> {
        major_version(self.banner().split_once_str("mold ")?.1)
    }

    fn banner(&self) -> &[u8] {
        self.banner.get_or_init(|| self.ask("--version"))
    }

    fn is_script(&self) -> bool {
        let mut start = [0; 2];
        let read = File::open(&self.path).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && start == *b"#!"
    }

    /// A script that names the directories which this linker searches unasked.
    pub fn default_script(&self) -> Vec<u8> {
        let mut script = Vec::new();
        match self.flavor() {
            Some(Flavor::Bfd) => {
                for line in self.ask("--verbose").lines_with_terminator() {
                    if line.starts_with(b"SEARCH_DIR") {
                        script.extend(line);
                    }
                }
            }
            Some(Flavor::Gold) => {
                let multiarch = format!("/{}", Triple::native().canonical());
                for suffix in [&multiarch, ""] {
                    script.extend(format!("SEARCH_DIR(\"=/lib{suffix}\")\n").bytes());
                    script.extend(format!("SEARCH_DIR(\"=/usr/lib{suffix}\")\n").bytes());
                }
            }
            Some(Flavor::Lld | Flavor::Mold) | None => {}
        }
        script
    }

    /// What the linker prints for `option`; nothing if it cannot be run.
    fn ask(&self, option: &str) -> Vec<u8> {
        match Command::new(&self.path).arg(option).output() {
            Ok(output) => output.stdout,
            Err(_) => Vec::new(),
        }
    }
}

/// The name of the linker that offlink stands in for, when it is started as `name`.
fn real_name(name: &str) -> &str {
    let name = name.strip_prefix(interception::CLANG_PREFIX).unwrap_or(name);
    let is_our_own = name.contains("offlink") || name == interception::GCC_LINKER;
    if name.contains("ld") && !is_our_own { name } else { "ld" }
}

/// The target of the GCC that started us, if that is another than this machine. GCC runs its linker
/// through `TARGET/VERSION/collect2`, which then looks for `TARGET-ld` on `PATH`.
fn cross_gcc_target(environment: &Environment) -> Option<String> {
    let collect2 = environment.parent_program().filter(|parent| parent.ends_with("collect2"))?;
    let target = file_name(collect2.parent()?.parent()?);
    if Triple::new(&target) == Triple::native() { None } else { Some(target.into()) }
}

/// `name` behind each prefix that a cross linker for `host` may have, then `name` alone.
fn names_for_host(name: &str, host: Option<&Triple>) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(host) = host
        && host.cpu() != Triple::native().cpu()
    {
        names.push(format!("{}-{name}", host.text()));
        names.push(format!("{}-{name}", host.canonical()));
        names.push(format!("{}-{name}", host.canonical().replace("i386", "i686")));
    }
    names.push(name.into());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linker_that_is_compatible_with_gnu_ld_keeps_its_own_flavour() {
        let mold = b"mold 1.10.1 (compatible with GNU ld)";
        let gnu = b"GNU ld (GNU Binutils for Debian) 2.40";

        assert_eq!(Flavor::from_banner(mold), Some(Flavor::Mold));
        assert_eq!(Flavor::from_banner(gnu), Some(Flavor::Bfd));
        assert_eq!(Flavor::from_banner(b"wild 0.6"), None);
    }

    #[test]
    fn the_last_part_of_a_name_tells_the_flavour() {
        assert_eq!(Flavor::from_name(Path::new("/gold/aarch64-linux-ld.bfd")), Some(Flavor::Bfd));
        assert_eq!(Flavor::from_name(Path::new("ld.lld-22")), Some(Flavor::Lld));
        assert_eq!(Flavor::from_name(Path::new("ld")), None);
    }
}
