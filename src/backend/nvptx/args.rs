//! Shares the user's linker arguments between LTO and nvlink, as `clang-nvlink-wrapper` does.

use crate::graph::Arg;
use bstr::ByteSlice;
use std::os::unix::ffi::OsStrExt;

/// The options for LTO, without their dashes. The value of one may be the next argument.
const LTO_WITH_VALUE: [&str; 4] = ["mllvm", "plugin", "plugin-opt", "lto-newpm-passes"];
const LTO_SWITCHES: [&str; 3] = ["lto-debug-pass-manager", "r", "relocatable"];

/// How the options start that change which tools the wrapper runs, how it runs them, or how many
/// PTX files it makes.
#[rustfmt::skip]
const STEERING_PREFIXES: &[&str] = &[
    "Xptxas", "arch", "cuda-path", "dry-run", "feature", "lto-emit-", "plugin-opt=O", "plugin-opt=emit-",
    "plugin-opt=lto-partitions", "plugin-opt=mcpu", "plugin-opt=thinlto", "ptxas-path", "save-temps",
];

#[derive(Clone, Default)]
pub struct SharedArgs {
    pub lto: Vec<Arg>,
    pub nvlink: Vec<Arg>,
    /// `-g` and `-v` are for ptxas as well.
    pub debug: bool,
    pub verbose: bool,
    /// Only the wrapper can do what one of the arguments asks.
    pub steers_wrapper: bool,
}

impl SharedArgs {
    pub fn of(args: &[Arg]) -> Self {
        let mut shared = Self::default();
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            let option = without_dashes(arg).unwrap_or_default();
            let name = option.split('=').next().unwrap_or_default();
            shared.steers_wrapper |=
                STEERING_PREFIXES.iter().any(|prefix| option.starts_with(prefix));

            match name {
                "g" | "debug" => shared.debug = true,
                "v" => shared.verbose = true,
                _ if LTO_SWITCHES.contains(&name) => shared.lto.push(arg.clone()),
                _ if LTO_WITH_VALUE.contains(&name) => {
                    shared.lto.push(arg.clone());
                    if name == option {
                        shared.lto.extend(rest.next().cloned());
                    }
                }
                _ => shared.nvlink.push(arg.clone()),
            }
        }
        shared
    }
}

/// `None` if `arg` is not an option.
fn without_dashes(arg: &Arg) -> Option<&str> {
    let Arg::Text(text) = arg else { return None };
    let option = text.as_bytes().to_str().ok()?.strip_prefix('-')?;
    Some(option.trim_start_matches('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args(line: &str) -> Vec<Arg> {
        line.split(' ').map(Arg::text).collect()
    }

    #[test]
    fn a_value_goes_where_its_option_goes() {
        let shared = SharedArgs::of(&args("-mllvm -g -w --plugin-opt=-stats -lcudadevrt -v"));

        assert_eq!(shared.lto, args("-mllvm -g --plugin-opt=-stats"));
        assert_eq!(shared.nvlink, args("-w -lcudadevrt"));
        assert!(shared.verbose && !shared.debug && !shared.steers_wrapper);
    }
}
