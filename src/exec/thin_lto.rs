//! Carries lld's ThinLTO cache from one link to the next.
//!
//! lld trusts whatever it finds in its cache directory, and fails if it cannot write there. So
//! it gets a private directory, filled from and saved to one verified entry of our own cache.
//! That entry is an archive of lld's files, the least recently used first.

use super::{key, render};
use crate::cache::{Cache, Key, KeyBuilder};
use crate::format::archive::{self, NewMember, Place};
use crate::graph::{Arg, Plan, Reads, ToolRun};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::rope::Rope;
use crate::sys::{file_name, path_from};
use anyhow::{Context, Result, bail};
use std::fs::{self, File, FileTimes};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// How lld starts the name of each file in its cache.
const FILE_PREFIX: &str = "llvmcache-";
/// How many results to keep for each module, so that undoing an edit is quick too.
const VERSIONS_PER_MODULE: usize = 3;

pub struct ThinLtoCache<'a> {
    cache: &'a Cache,
    key: Key,
    directory: PathBuf,
}

impl<'a> ThinLtoCache<'a> {
    /// Fills the directory of the lld that writes `output`. `None` if `run` has no such directory,
    /// or it cannot be kept.
    pub fn restore(
        cache: &'a Cache,
        plan: &Plan,
        run: &ToolRun,
        reads: &Reads,
        output: &Path,
        environment: &Environment,
    ) -> Option<Self> {
        if !run.args.contains(&Arg::ThinLtoCache) {
            return None;
        }
        let mut key = KeyBuilder::new("ThinLTO modules");
        key::add_command(&mut key, plan, run, reads, environment).ok()?;
        key::add_tools(&mut key, cache, run, reads).ok()?;
        // This name starts with the program's own, which keeps the programs of a build apart.
        key.bytes(file_name(output).as_bytes());
        let key = key.finish();

        let directory = render::thin_lto_directory(output);
        fs::create_dir_all(&directory).ok()?;
        if let Some(entry) = cache.get(key)
            && unpack(&entry.data, &directory).is_err()
        {
            // lld would trust a file that was cut short.
            fs::remove_dir_all(&directory).ok()?;
        }
        Some(Self { cache, key, directory })
    }

    /// Saves the files that lld used last. A failure only makes the next link slower.
    pub fn store(self, module_count: usize) {
        if self.cache.tools.any_has_changed() {
            return;
        }
        if let Ok(archive) = self.pack(module_count * VERSIONS_PER_MODULE) {
            let _ = self.cache.put(self.key, &[], &archive);
        }
    }

    fn pack(&self, most_files: usize) -> Result<Rope> {
        let mut by_last_use = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(FILE_PREFIX) {
                let metadata = entry.metadata()?;
                by_last_use.push((metadata.accessed()?.max(metadata.modified()?), name));
            }
        }
        by_last_use.sort();

        let mut members = Vec::new();
        let mut contents = Vec::new();
        for (_, name) in &by_last_use[by_last_use.len().saturating_sub(most_files)..] {
            let bytes = Blob::open(&self.directory.join(name))?;
            let size = bytes.len() as u64;
            members.push(NewMember { name: name.as_bytes(), size, symbols: Vec::new() });
            contents.push(Rope::from(bytes));
        }
        Ok(Rope::archive(&members, contents.into_iter())?)
    }
}

fn unpack(archive: &Blob, directory: &Path) -> Result<()> {
    // The times keep the files' order. They are recent, because lld prunes files that have not
    // been read for a week, and in the past, so that the files which lld reads now come last.
    let mut time = SystemTime::now() - Duration::from_secs(3600);

    for member in archive::parse(archive)? {
        let Place::Inline(range) = member.place else { bail!("the archive is thin") };
        let name = path_from(&member.name).file_name().context("a member has no name")?;
        let bytes = archive.share(&archive[range.start as usize..range.end as usize]);

        let file = File::create(directory.join(name))?;
        Rope::from(bytes).write_to(&file)?;
        time += Duration::from_millis(1);
        file.set_times(FileTimes::new().set_accessed(time).set_modified(time))?;
    }
    Ok(())
}
