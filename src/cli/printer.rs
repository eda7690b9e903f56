//! Prints a report as it is made, since one of every kernel may be larger than all that it lists.

use super::print;
use crate::sys::escape;
use anyhow::Result;
use serde::Serialize;
use std::io::{self, Write};

const BUFFER_SIZE: usize = 64 << 10;

#[derive(Default)]
pub struct Printer {
    buffer: Vec<u8>,
    /// Why a write failed. An `io::Error` could not carry its context.
    failure: Option<anyhow::Error>,
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut out = Printer::default();
    if let Err(error) = serde_json::to_writer_pretty(&mut out, value) {
        return Err(out.failure.unwrap_or(error.into()));
    }
    out.line("")?;
    out.finish()
}

impl Printer {
    /// Prints `text` as one line, whatever characters the names in it have.
    pub fn line(&mut self, text: impl AsRef<str>) -> Result<()> {
        self.add(escape::one_line(text.as_ref()).as_bytes())?;
        self.add(b"\n")
    }

    pub fn finish(self) -> Result<()> {
        print(self.buffer)
    }

    /// `text` must end with a whole character, or a control character could escape `print`.
    fn add(&mut self, text: &[u8]) -> Result<()> {
        self.buffer.extend(text);
        if self.buffer.len() >= BUFFER_SIZE {
            print(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

impl Write for Printer {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.failure = self.add(text).err();
        if self.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(text.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
