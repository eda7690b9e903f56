//! Shares the user's linker arguments between the generator and `spirv-link`.

use crate::backend::DeviceLink;
use crate::graph::Arg;
use bstr::ByteSlice;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The options with which a linker takes one of LLVM's own, without their dashes.
const CARRYING_LLVM_OPTIONS: [&[u8]; 2] = [b"mllvm", b"plugin-opt"];

pub struct SharedArgs {
    /// LLVM's own options, for the generator.
    pub llvm_options: Vec<OsString>,
    /// The rest, for `spirv-link`.
    pub linker: Vec<Arg>,
}

impl SharedArgs {
    pub fn of(link: &DeviceLink) -> Self {
        let mut shared = Self { llvm_options: link.flags.llvm_options.clone(), linker: Vec::new() };

        let mut rest = link.linker_args.args.iter().peekable();
        while let Some(arg) = rest.next() {
            let text = match arg {
                // The libraries have been read already.
                Arg::SearchDir { .. } => continue,
                Arg::Text(text) if text == "-L" => continue,
                Arg::Text(text) => text,
                _ => OsStr::new(""),
            };
            let option = without_dashes(text);

            if is_spirv_option(text) {
                // Clang 23 links with `llvm-lto`, which takes these as they are.
                shared.llvm_options.push(text.into());
            } else if CARRYING_LLVM_OPTIONS.contains(&option)
                && let Some(Arg::Text(value)) = rest.peek()
            {
                shared.llvm_options.push(value.clone());
                rest.next();
            } else if let Some((name, value @ [b'-', ..])) = option.split_once_str("=")
                && CARRYING_LLVM_OPTIONS.contains(&name)
            {
                shared.llvm_options.push(OsStr::from_bytes(value).into());
            } else {
                shared.linker.push(arg.clone());
            }
        }
        shared
    }
}

/// Whether `arg` is one of the options that both generators have, such as `-spirv-ext=`.
pub fn is_spirv_option(arg: &OsStr) -> bool {
    arg.as_bytes().starts_with(b"-") && without_dashes(arg).starts_with(b"spirv-")
}

fn without_dashes(arg: &OsStr) -> &[u8] {
    arg.as_bytes().trim_start_with(|letter| letter == '-')
}
