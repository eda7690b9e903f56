//! Cache keys: a hash of everything that decides a result.

use crate::format::elf::Dynamic;
use crate::sys::blob::{Blob, FileIdentity};
use crate::sys::environment::Environment;
use crate::sys::path_from;
use crate::target::Triple;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// Larger tools are known by size and time: hashing libLLVM would take longer than a relink.
const MAX_HASHED_TOOL: usize = 16 << 20;
/// The shared libraries that do a tool's real work.
const TOOL_LIBRARIES: [&str; 4] = ["libLLVM", "liblld", "libclang", "libbfd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub(super) blake3::Hash);

#[derive(Clone)]
pub struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    /// Keys for different purposes never collide.
    pub fn new(purpose: &str) -> Self {
        let mut builder = Self(blake3::Hasher::new());
        builder.bytes(purpose.as_bytes());
        builder
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        self
    }

    /// Adds `value` under a `name`, which keeps values of different kinds apart.
    pub fn field(&mut self, name: &str, value: &[u8]) {
        self.bytes(name.as_bytes());
        self.bytes(value);
    }

    /// Adds the identity of a program and of the LLVM or binutils libraries that it loads.
    pub fn tool(&mut self, program: &Path, environment: &Environment) -> Result<&mut Self> {
        let bytes = Blob::open(program)?;
        if bytes.len() <= MAX_HASHED_TOOL {
            self.bytes(&bytes);
        } else {
            self.identity(program);
        }
        let needed = Dynamic::parse(&bytes).unwrap_or_default().needed;
        for name in needed
            .iter()
            .filter(|name| TOOL_LIBRARIES.iter().any(|l| name.starts_with(l.as_bytes())))
        {
            let mut candidates = library_directories(program, environment)
                .into_iter()
                .map(|d| d.join(path_from(name)));
            self.identity(&candidates.find(|library| library.exists()).unwrap_or_default());
        }
        Ok(self)
    }

    fn identity(&mut self, path: &Path) {
        let identity = FileIdentity::of(path).map(|identity| (identity.length, identity.modified));
        self.bytes(format!("{identity:?}").as_bytes());
    }

    pub fn finish(&self) -> Key {
        Key(self.0.finalize())
    }
}

fn library_directories(program: &Path, environment: &Environment) -> Vec<PathBuf> {
    let real = program.canonicalize().unwrap_or_default();
    let prefix = real.ancestors().nth(2).unwrap_or(Path::new("/usr"));
    let system = Path::new("/usr/lib").join(Triple::native().canonical());
    let usual =
        [prefix.join("lib"), prefix.join("lib64"), system, "/usr/lib64".into(), "/usr/lib".into()];
    environment.directories_in("LD_LIBRARY_PATH").into_iter().chain(usual).collect()
}
