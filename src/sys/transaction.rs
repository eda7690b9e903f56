//! A command's work on the user's files, which takes effect as a whole or not at all.

use super::blob::{Blob, FileIdentity};
use super::output::{Output, StagedOutput};
use super::rope::Rope;
use super::signals;
use super::spool::Spool;
use anyhow::{Context, Result, bail};
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

/// Opens inputs and stages outputs.
///
/// A mapped file shows whatever another process writes to it, and reads as zeros once it is cut
/// short. So no output is committed until every input is known to be unchanged.
pub struct Transaction<'a> {
    spool: &'a Spool,
    inputs: Vec<Input>,
    outputs: Vec<StagedOutput>,
}

struct Input {
    path: PathBuf,
    identity: FileIdentity,
}

impl<'a> Transaction<'a> {
    /// Runs `work`, and commits its outputs if it succeeds. An input from a pipe goes to `spool`.
    pub fn run<T>(spool: &'a Spool, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        signals::survive_file_size_limit()?;
        let mut transaction = Self { spool, inputs: Vec::new(), outputs: Vec::new() };
        let result = work(&mut transaction);

        // An input that changed under us explains any other failure.
        transaction.check_inputs()?;
        let value = result?;

        // This is the last moment at which a signal leaves every file as it was.
        signals::check()?;
        for output in transaction.outputs {
            output.commit()?;
        }
        Ok(value)
    }

    /// Open every input before the first [`write`](Self::write). After that a signal has to wait
    /// for the clean-up, and so for a pipe that may never deliver.
    pub fn open(&mut self, path: &Path) -> Result<Blob> {
        self.map_or_drain(path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&mut self, output: &Output, contents: &Rope) -> Result<()> {
        let staged = self.stage(output, contents)?;
        self.outputs.push(staged);
        Ok(())
    }

    /// Like [`write`](Self::write), but the bytes must first pass `check`, as they were written.
    pub fn write_checked(
        &mut self,
        output: &Output,
        contents: &Rope,
        check: impl FnOnce(Blob) -> Result<()>,
    ) -> Result<()> {
        // What has gone through a stream cannot be taken back.
        if output.is_stream() {
            let bytes = self.spool.store(contents)?;
            check(bytes.clone())?;
            return self.write(output, &bytes.into());
        }

        let staged = self.stage(output, contents)?;
        check(staged.read_back()?)?;
        self.outputs.push(staged);
        Ok(())
    }

    fn stage(&self, output: &Output, contents: &Rope) -> Result<StagedOutput> {
        // A stream leaves nothing to clean up, and a write to it may block for ever.
        if !output.is_stream() {
            signals::watch()?;
        }

        let is_edit = output.existing_file().is_some_and(|file| self.has_read(&file));
        if is_edit { output.stage_edit(contents) } else { output.stage(contents) }
    }

    /// Takes an output that the caller has staged, after `signals::watch`.
    pub fn add(&mut self, staged: StagedOutput) {
        self.outputs.push(staged);
    }

    fn map_or_drain(&mut self, path: &Path) -> io::Result<Blob> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            let mut writer = self.spool.writer();
            io::copy(&mut file, &mut writer)?;
            return self.spool.finish(writer);
        }

        let identity = FileIdentity::new(&metadata);
        self.inputs.push(Input { path: path.into(), identity });
        Blob::map(&file, path, identity)
    }

    /// Whether `file` is an input, under any of its names.
    fn has_read(&self, file: &Metadata) -> bool {
        let device_and_inode = FileIdentity::new(file).device_and_inode;
        self.inputs.iter().any(|input| input.identity.device_and_inode == device_and_inode)
    }

    /// A command that prints what it has read calls this first.
    pub fn check_inputs(&self) -> Result<()> {
        for input in &self.inputs {
            if FileIdentity::of(&input.path) != Some(input.identity) {
                bail!("{} changed while it was being read", input.path.display());
            }
        }
        Ok(signals::check_no_truncation()?)
    }
}
