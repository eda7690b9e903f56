//! Reads our own options from arguments and variables, and prints their help, by the table.

use super::options::Options;
use super::table::{OptionHandler, TABLE};
use crate::sys::environment::Environment;
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The options that the variables set, for the command line to override.
pub fn from_environment(environment: &Environment) -> Result<Options> {
    let mut options = Options::default();
    for spec in TABLE {
        if let Some(name) = spec.variable
            && let Some(value) = environment.variable(name)
        {
            handle(&spec.handler, value, &mut options)
                .with_context(|| format!("invalid {name}"))?;
        }
    }
    Ok(options)
}

/// Applies `arg` if it is one of our options, by its exact name, and says whether it is.
pub fn apply(arg: &OsStr, options: &mut Options) -> Result<bool> {
    // Most arguments of a long command line are files.
    let arg = arg.as_bytes();
    if !arg.starts_with(b"-") {
        return Ok(false);
    }

    for spec in TABLE {
        if let Some(value) = spec.spellings.iter().find_map(|spelling| value_of(arg, spelling)) {
            handle(&spec.handler, OsStr::from_bytes(value), options)
                .with_context(|| format!("invalid {}", arg.as_bstr()))?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// The value that `arg` gives the option, if `arg` is that option. A switch's value is 1.
fn value_of<'a>(arg: &'a [u8], spelling: &str) -> Option<&'a [u8]> {
    match spelling.split_once('=') {
        Some((name, _placeholder)) => arg.strip_prefix(name.as_bytes())?.strip_prefix(b"="),
        None if arg == spelling.as_bytes() => Some(b"1"),
        None => None,
    }
}

fn handle(handler: &OptionHandler, value: &OsStr, options: &mut Options) -> Result<()> {
    match handler {
        OptionHandler::Switch(switch) => switch(options, boolean(value)?),
        OptionHandler::Set(set) => set(options, value),
        OptionHandler::Parse(parse) => parse(options, value)?,
    }
    Ok(())
}

fn boolean(value: &OsStr) -> Result<bool> {
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        other => bail!("'{other}' is neither 1 nor 0"),
    }
}

pub fn help() -> String {
    let mut options = String::new();
    let mut variables = String::new();

    for spec in TABLE {
        let Some(help) = spec.help else { continue };
        let spelling = spec.spellings.first();
        if let Some(spelling) = spelling {
            options += &help_line(spelling, help);
        }

        let Some(variable) = spec.variable else { continue };
        match spelling.and_then(|spelling| spelling.split('=').next()) {
            Some(option) => variables += &help_line(variable, &format!("As {option}")),
            None => variables += &help_line(variable, help),
        }
    }

    format!("Link options:\n{options}\nVariables (an option wins over its variable):\n{variables}")
}

fn help_line(name: &str, help: &str) -> String {
    format!("  {name:40} {help}\n")
}
