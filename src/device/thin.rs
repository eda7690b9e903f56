//! Carries lld's ThinLTO cache from one link to the next.
//!
//! lld trusts whatever it finds in its cache directory, and fails if it cannot write there. So
//! it gets a private directory, filled from and saved to one verified entry of our own cache.

use super::key;
use crate::cache::{Cache, Key};
use crate::format::archive::{self, NewMember, Place};
use crate::plan::Job;
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use crate::sys::rope::Rope;
use crate::sys::{file_name, path_from};
use std::fs::{self, File, FileTimes};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

const PREFIX: &str = "llvmcache-";
/// How many results to keep per module, so that undoing an edit is quick too.
const VERSIONS: usize = 3;

pub struct Restored<'a> {
    cache: &'a Cache,
    key: Key,
    directory: &'a Path,
    modules: usize,
}

pub fn restore<'a>(
    job: &'a Job,
    cache: &'a Cache,
    environment: &Environment,
) -> Option<Restored<'a>> {
    let directory = job.thin_cache.as_deref()?;
    // The stem has the output's name, which keeps the programs of a build apart.
    let key = key::of_recipe(job, "ThinLTO modules", environment)
        .ok()?
        .bytes(file_name(&job.stem).as_bytes())
        .finish();
    fs::create_dir_all(directory).ok()?;
    if let Some(entry) = cache.get(key)
        && unpack(&entry.data, directory).is_none()
    {
        fs::remove_dir_all(directory).ok()?;
    }
    Some(Restored {
        cache,
        key,
        directory,
        modules: job.files.iter().map(|file| file.members.len()).sum(),
    })
}

/// Members are stored oldest first, and get times that keep that order until lld reads them.
fn unpack(pack: &Blob, directory: &Path) -> Option<()> {
    for (age, member) in (1..).zip(archive::parse(pack).ok()?) {
        let Place::Inline(range) = member.place else { return None };
        let file = File::create(directory.join(path_from(&member.name).file_name()?)).ok()?;
        Rope::from(pack.share(&pack[range.start as usize..range.end as usize]))
            .write_to(&file)
            .ok()?;
        // lld prunes files that have not been read for a week, so the times must be recent.
        let time =
            UNIX_EPOCH.elapsed().ok()? - Duration::from_secs(3600) + Duration::from_millis(age);
        file.set_times(
            FileTimes::new().set_accessed(UNIX_EPOCH + time).set_modified(UNIX_EPOCH + time),
        )
        .ok()?;
    }
    Some(())
}

impl Restored<'_> {
    pub fn store(self) {
        let last_used = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let name =
                entry.file_name().into_string().ok().filter(|name| name.starts_with(PREFIX))?;
            Some((metadata.accessed().ok()?.max(metadata.modified().ok()?), name))
        };
        let mut files: Vec<_> = fs::read_dir(self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(last_used)
            .collect();
        files.sort();
        let newest = &files[files.len().saturating_sub(self.modules * VERSIONS)..];
        let contents: Vec<_> = newest
            .iter()
            .filter_map(|(_, name)| Some((name, Blob::open(&self.directory.join(name)).ok()?)))
            .collect();
        let members: Vec<_> = contents
            .iter()
            .map(|(name, bytes)| NewMember {
                name: name.as_bytes(),
                size: bytes.len() as u64,
                symbols: Vec::new(),
            })
            .collect();
        if let Ok(pack) =
            Rope::archive(&members, contents.iter().map(|(_, bytes)| bytes.clone().into()))
        {
            let _ = self.cache.put(self.key, &[], &pack);
        }
    }
}
