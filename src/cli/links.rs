//! Directories of symbolic links to offlink, under the names of the tools that it stands in for.

use crate::toolchain::is_offlink;
use anyhow::{Context, Result, bail};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

pub struct Links {
    pub executable: PathBuf,
    names: Vec<String>,
}

impl Links {
    /// The links for clang's linker wrapper and its packager, and one for each of `others`.
    pub fn new(others: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut names = vec![super::WRAPPER.to_owned()];
        names.extend(super::PACKAGERS.map(String::from));
        names.extend(others);

        let executable = std::env::current_exe().context("cannot find the offlink executable")?;
        Ok(Self { executable, names })
    }

    pub fn are_in(&self, directory: &Path) -> bool {
        self.missing_from(directory).is_empty()
    }

    /// Returns `directory`, once it has all the links.
    pub fn make_in(&self, directory: &Path) -> Result<PathBuf> {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;

        let missing = self.missing_from(directory);
        for link in &missing {
            if link.exists() && !is_offlink(link) {
                bail!("{} exists and is not offlink; choose an empty directory", link.display());
            }
        }

        for link in &missing {
            self.replace(link, directory)
                .with_context(|| format!("cannot make {}", link.display()))?;
        }
        Ok(directory.into())
    }

    /// A directory's name that is this executable's own, so that two builds of offlink can be used
    /// at once.
    pub fn unique_name(&self, purpose: &str) -> String {
        let hash = blake3::hash(self.executable.as_os_str().as_bytes());
        format!("{purpose}-{}", &hash.to_hex()[..12])
    }

    /// Makes the links below `parent`, which all users may write to, where no other can change them.
    pub fn make_private(&self, parent: &Path, purpose: &str) -> Result<PathBuf> {
        let user = rustix::process::getuid().as_raw();
        let private = parent.join(format!("offlink-shims-{user}"));

        if let Err(error) = DirBuilder::new().mode(0o700).create(&private)
            && error.kind() != ErrorKind::AlreadyExists
        {
            bail!("cannot make {}: {error}", private.display());
        }
        if private.symlink_metadata()?.uid() != user {
            bail!("{} belongs to another user", private.display());
        }
        self.make_in(&private.join(self.unique_name(purpose)))
    }

    fn missing_from(&self, directory: &Path) -> Vec<PathBuf> {
        let mut missing = Vec::new();
        for name in &self.names {
            let link = directory.join(name);
            if !link.canonicalize().is_ok_and(|target| target == self.executable) {
                missing.push(link);
            }
        }
        missing
    }

    /// The link is renamed into its place, since several builds may make it at once.
    fn replace(&self, link: &Path, directory: &Path) -> std::io::Result<()> {
        let builder = tempfile::Builder::new();
        let new_link = builder.make_in(directory, |path| symlink(&self.executable, path))?;
        Ok(new_link.persist(link)?)
    }
}
