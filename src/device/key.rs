//! What a job's cache key covers: tools, commands and the contents of all that they read, but
//! no directory of the build, so that checkouts can share entries.

use crate::cache::{Key, KeyBuilder};
use crate::format::elf::Dynamic;
use crate::plan::{Job, Reads};
use crate::sys::blob::Blob;
use crate::sys::environment::Environment;
use anyhow::{Result, bail};
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Variables through which the tools take further arguments.
const VARIABLES: [&str; 5] =
    ["LD_RUN_PATH", "LDEMULATION", "GNUTARGET", "LLD_REPRODUCE", "LLD_VERSION"];

pub fn of_job(job: &Job, environment: &Environment) -> Result<Key> {
    let mut key = of_recipe(job, "device link", environment)?;
    for file in &job.files {
        key.bytes(&file.members.len().to_le_bytes());
        for member in &file.members {
            key.bytes(&member.bytes).bytes(&[member.needs_summary.into()]);
        }
    }
    for path in files_read(job)? {
        key.bytes(&Blob::open(path)?);
    }
    Ok(key.finish())
}

/// The part of the key that stays the same while sources are edited.
pub fn of_recipe(job: &Job, purpose: &str, environment: &Environment) -> Result<KeyBuilder> {
    let files = files_read(job)?;
    let mut key = KeyBuilder::new(purpose);
    for name in VARIABLES {
        key.bytes(environment.variable(name).unwrap_or_default().as_bytes());
    }
    let indirect = match &job.reads {
        Reads::Known { tools, .. } => &tools[..],
        Reads::Unknown(_) => &[],
    };
    for tool in
        job.commands.iter().map(|command| &command.program).chain(indirect).chain(&job.converter)
    {
        key.tool(tool, environment)?;
    }
    for command in &job.commands {
        key.bytes(b"command");
        let mut args = command.args.iter();
        while let Some(arg) = args.next() {
            // Where files are found does not matter, since their contents are in the key.
            if arg.as_bytes().starts_with(b"-L") || arg.as_bytes().starts_with(b"--cuda-path=") {
                let _directory = (arg == "-L").then(|| args.next());
                continue;
            }
            let names = |path: &PathBuf| {
                let start = arg.as_bytes().strip_suffix(path.as_os_str().as_bytes())?;
                ((start.is_empty() || start.ends_with(b"=")) && !is_recorded_by_path(path))
                    .then_some(start)
            };
            match files.iter().enumerate().find_map(|(index, path)| Some((index, names(path)?))) {
                Some((index, option)) => key.bytes(option).bytes(&index.to_le_bytes()),
                None => key.bytes(&arg.as_bytes().replace(job.stem.as_os_str().as_bytes(), "\0")),
            };
        }
    }
    Ok(key)
}

fn files_read(job: &Job) -> Result<&[PathBuf]> {
    match &job.reads {
        _ if job.commands.is_empty() => bail!("there is nothing to link"),
        Reads::Known { files, .. } => Ok(files),
        Reads::Unknown(why) => bail!("{why}"),
    }
}

/// An image refers to a shared library that has no soname by the path on the line.
fn is_recorded_by_path(path: &std::path::Path) -> bool {
    let bytes = Blob::open(path).unwrap_or_default();
    let is_shared =
        crate::format::elf::ElfHeader::parse(&bytes).is_ok_and(|header| !header.is_relocatable());
    is_shared && !Dynamic::parse(&bytes).is_ok_and(|dynamic| dynamic.soname.is_some())
}
