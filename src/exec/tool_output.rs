//! What a tool printed, in a form that a cache hit can repeat in another link.
//!
//! Our temporary files have other names in that link. So each is replaced by a placeholder: a
//! NUL, the file's position among the action's inputs, and a NUL. The action's output, and any
//! file that the tool names after it, has no position.

use super::render;
use crate::graph::{Action, Plan};
use crate::sys::scratch::{Scratch, is_safe_in_file_name};
use bstr::ByteSlice;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::process::Output;

#[derive(Clone, Default)]
pub struct ToolOutput {
    pub stdout: Vec<u8>,
    /// With placeholders.
    pub stderr: Vec<u8>,
}

/// The first placeholder in a line, and the text around it.
pub struct Placeholder<'a> {
    pub before: &'a [u8],
    /// `None` for a file that the tool wrote.
    pub input: Option<usize>,
    pub after: &'a [u8],
}

impl ToolOutput {
    pub fn capture(output: &Output, plan: &Plan, action: &Action, scratch: &Scratch) -> Self {
        let mut stderr = Vec::new();
        if !output.stderr.is_empty() {
            let text = output.stderr.replace(b"\0", b"");
            stderr = with_placeholders(&text, plan, action, scratch);
        }
        Self { stdout: output.stdout.clone(), stderr }
    }

    /// The size of `stdout` as 64 bits, then `stdout`, then `stderr`.
    pub fn encode(&self) -> Vec<u8> {
        let stdout_size = (self.stdout.len() as u64).to_le_bytes();
        [&stdout_size, &self.stdout[..], &self.stderr].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (stdout_size, rest) = bytes.split_first_chunk()?;
        let (stdout, stderr) = rest.split_at_checked(u64::from_le_bytes(*stdout_size) as usize)?;
        Some(Self { stdout: stdout.into(), stderr: stderr.into() })
    }
}

impl<'a> Placeholder<'a> {
    pub fn find(text: &'a [u8]) -> Option<Self> {
        let (before, rest) = text.split_once_str(b"\0")?;
        let (position, after) = rest.split_once_str(b"\0")?;
        Some(Self { before, input: position.to_str_lossy().parse().ok(), after })
    }
}

fn with_placeholders(mut text: &[u8], plan: &Plan, action: &Action, scratch: &Scratch) -> Vec<u8> {
    let mut positions = HashMap::new();
    for (position, input) in action.inputs().into_iter().enumerate() {
        if let Some(name) = plan[input].name() {
            positions.insert(name.as_bytes(), position);
        }
    }
    let prefix = scratch.file("");
    let prefix = prefix.as_os_str().as_bytes();
    let output_stem = render::path(plan, action.output, scratch).with_extension("");

    let mut replaced = Vec::new();
    while let Some(start) = text.find(prefix) {
        let rest = &text[start + prefix.len()..];
        let name_length =
            rest.iter().take_while(|&&byte| is_safe_in_file_name(byte.into())).count();
        let end = start + prefix.len() + name_length;
        let path = &text[start..end];

        replaced.extend(&text[..start]);
        if let Some(position) = positions.get(&rest[..name_length]) {
            replaced.extend(format!("\0{position}\0").bytes());
        } else if path.starts_with(output_stem.as_os_str().as_bytes()) {
            replaced.extend(b"\0\0");
        } else {
            replaced.extend(path);
        }
        text = &text[end..];
    }
    replaced.extend(text);
    replaced
}
