//! The command line of `link.exe` and `lld-link`: `/name:value` or `-name:value`, in any case.

use super::line::{CommandLine, InputArg, InputFlags};
use crate::sys::path_from;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// The lower-case name and the value. On Unix an absolute path starts with a slash too.
fn option(word: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let body = word.strip_prefix(b"-").or(word.strip_prefix(b"/"))?;
    let body = body.strip_prefix(b"?").filter(|rest| !rest.is_empty()).unwrap_or(body);
    let (name, value) = body.split_once_str(":").unwrap_or((body, b""));
    let is_path = word[0] == b'/' && name.find_byteset(b"/.").is_some();
    (!is_path).then(|| (name.to_ascii_lowercase(), value))
}

pub fn parse(words: &[OsString]) -> CommandLine {
    let words = || words.iter().map(|word| word.as_bytes());
    let all_whole =
        words().filter_map(option).any(|(name, value)| name == b"wholearchive" && value.is_empty());
    let file = |name: &[u8], whole: bool| {
        InputArg::File(
            path_from(name).into(),
            InputFlags { whole_archive: whole || all_whole, ..InputFlags::default() },
        )
    };
    let mut line = CommandLine { insertion: Some(0), ..CommandLine::default() };
    let mut default_libraries = Vec::new();
    for (at, word) in words().enumerate() {
        let Some((name, value)) = option(word) else {
            line.input_args.push(file(word, false));
            continue;
        };
        match &name[..] {
            b"out" => (line.output, line.insertion) = (Some(path_from(value).into()), Some(at + 1)),
            b"libpath" => line.search_dirs.push(path_from(value).into()),
            b"wholearchive" if !value.is_empty() => line.input_args.push(file(value, true)),
            b"defaultlib" if value.contains(&b'.') => default_libraries.push(file(value, false)),
            b"defaultlib" => default_libraries.push(file(&[value, b".lib"].concat(), false)),
            b"include" | b"export" => line
                .symbols
                .undefined
                .extend(value.split(|byte| b"=,".contains(byte)).map(Vec::from)),
            b"entry" => line.symbols.entry = Some(value.into()),
            b"start-lib" => line.input_args.push(InputArg::StartLib),
            b"end-lib" => line.input_args.push(InputArg::EndLib),
            b"help" | b"?" | b"-version" => line.is_query = true,
            _ => {}
        }
    }
    line.input_args.extend(default_libraries);
    // The C runtime, which the linker adds by itself, calls one of these.
    line.symbols
        .undefined
        .extend(["main", "wmain", "WinMain", "wWinMain", "DllMain"].map(Vec::from));
    line
}
