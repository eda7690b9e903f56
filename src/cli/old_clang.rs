//! A clang that offlink does not serve keeps its own linker wrapper and packager.

use crate::link::bypass::Bypass;
use crate::sys::environment::Environment;
use crate::sys::{joined, path_from};
use crate::toolchain::{Clang, Linker, choice_of_clang, interception};
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;

const LINKER_PATH: &str = "--linker-path=";

/// If such a clang started us as its tool `name`, replaces this process by that clang's own tool.
/// Returns if it is another clang, or if it has no such tool.
pub fn hand_back(name: &str, args: &[OsString], environment: &Environment) -> Result<()> {
    if !Clang::caller(environment).is_some_and(|clang| clang.is_too_old()) {
        return Ok(());
    }
    let Some(tool) = choice_of_clang(environment, name) else { return Ok(()) };

    if name.contains(super::WRAPPER)
        && let Some([_, output]) = args.windows(2).find(|pair| pair[0] == "-o")
    {
        Bypass::OldClang.record(output.as_ref(), environment);
    }

    let mut process = std::process::Command::new(&tool);
    for arg in args {
        process.arg(with_real_linker(arg, environment)?);
    }
    interception::leave(&mut process, environment);
    Err(process.exec()).with_context(|| format!("cannot run {}", tool.display()))
}

/// Clang has also taken offlink for the linker that its wrapper is to run.
fn with_real_linker(arg: &OsStr, environment: &Environment) -> Result<OsString> {
    let Some(path) = arg.as_bytes().strip_prefix(LINKER_PATH.as_bytes()) else {
        return Ok(arg.into());
    };
    let linker = Linker::named(environment, path_from(path), None)?;
    Ok(joined(LINKER_PATH, linker.path))
}
