//! The command line of `link.exe` and `lld-link`: `/name:value` or `-name:value`, in any case.

use super::line::{CommandLine, InputArg, InputFlags};
use crate::sys::path_from;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// The C runtime, which the linker adds by itself, calls one of these.
const MAIN_FUNCTIONS: [&str; 5] = ["main", "wmain", "WinMain", "wWinMain", "DllMain"];

struct CoffOption<'a> {
    /// In lower case.
    name: Vec<u8>,
    value: &'a [u8],
}

impl<'a> CoffOption<'a> {
    /// `None` if the argument names a file.
    fn parse(arg: &'a [u8]) -> Option<Self> {
        let [prefix @ (b'-' | b'/'), body @ ..] = arg else { return None };

        // lld-link also takes `/?name` for `/name`.
        let body = match body {
            [b'?', rest @ ..] if !rest.is_empty() => rest,
            _ => body,
        };
        let (name, value) = body.split_once_str(":").unwrap_or((body, b""));

        // On Unix an absolute path starts with a slash too.
        if *prefix == b'/' && name.find_byteset(b"/.").is_some() {
            return None;
        }
        Some(Self { name: name.to_ascii_lowercase(), value })
    }
}

pub fn parse(args: &[OsString]) -> CommandLine {
    // Without a value, `/wholearchive` holds for every archive, wherever it stands.
    let mut options = args.iter().filter_map(|arg| CoffOption::parse(arg.as_bytes()));
    let all_whole = options.any(|option| option.name == b"wholearchive" && option.value.is_empty());
    let flags = InputFlags { whole_archive: all_whole, ..InputFlags::default() };

    let mut line = CommandLine { insertion: Some(0), ..CommandLine::default() };
    let mut default_libraries = Vec::new();
    for (index, arg) in args.iter().enumerate() {
        let Some(CoffOption { name, value }) = CoffOption::parse(arg.as_bytes()) else {
            line.input_args.push(file(arg.as_bytes(), flags));
            continue;
        };

        match name.as_slice() {
            b"out" => {
                line.output = Some(path_from(value).into());
                line.insertion = Some(index + 1);
            }
            b"libpath" => line.search_dirs.push(path_from(value).into()),
            b"wholearchive" if !value.is_empty() => {
                line.input_args.push(file(value, InputFlags { whole_archive: true, ..flags }));
            }
            b"defaultlib" if value.contains(&b'.') => default_libraries.push(file(value, flags)),
            b"defaultlib" => default_libraries.push(file(&[value, b".lib"].concat(), flags)),
            b"include" | b"export" => {
                // An export reads `name=internal,DATA`. To ask for each part does no harm.
                let names = value.split(|byte| b"=,".contains(byte));
                line.symbols.undefined.extend(names.map(Vec::from));
            }
            b"entry" => line.symbols.entry = Some(value.into()),
            b"start-lib" => line.input_args.push(InputArg::StartLib),
            b"end-lib" => line.input_args.push(InputArg::EndLib),
            b"help" | b"?" | b"-version" => line.is_query = true,
            _ => {}
        }
    }

    // The default libraries are searched after all others.
    line.input_args.extend(default_libraries);
    line.symbols.undefined.extend(MAIN_FUNCTIONS.map(Vec::from));
    line
}

fn file(name: &[u8], flags: InputFlags) -> InputArg {
    InputArg::File(path_from(name).into(), flags)
}
