//! How GNU ld, gold, lld and mold spell an option.
//!
//! A long option has one dash or two, and its value follows `=` or is the next argument. A short
//! one's value is attached or is the next argument. With one dash, a known long name wins.
//! GNU ld, which uses `getopt_long_only`, also takes any unambiguous start of a long name.

use super::gnu_option_names::{
    GNU_LD_SWITCHES, GNU_LD_WITH_VALUE, OTHER_SWITCHES, OTHER_WITH_VALUE,
};
use bstr::ByteSlice;

const SHORT_WITH_VALUE: &[u8] = b"aAbcefFhIlLmoOPRTuyYz";

/// With one dash and a shorter name, `-ent` is more likely `-e nt` than a start of `-entry`.
const MIN_AMBIGUOUS_ABBREVIATION: usize = 4;

/// One argument that starts with a dash. Each name is without its dashes.
#[derive(Debug, PartialEq, Eq)]
pub enum GnuOption<'a> {
    /// An option without a value, or one that we do not know.
    Switch {
        name: &'a str,
    },
    Attached {
        name: &'a str,
        value: &'a [u8],
    },
    /// The value is the next argument.
    Separate {
        name: &'a str,
    },
}

impl<'a> GnuOption<'a> {
    /// `None` if the argument names a file.
    pub fn parse(arg: &'a [u8]) -> Option<Self> {
        let has_two_dashes = arg.starts_with(b"--");
        let body = match arg {
            [b'-', b'-', body @ ..] => body,
            [b'-', body @ ..] if !body.is_empty() => body,
            _ => return None,
        };
        let (name, value) = match body.split_once_str("=") {
            Some((name, value)) => (name, Some(value)),
            None => (body, None),
        };
        let name = name.to_str().unwrap_or_default();

        if let Some(name) = long_name(name, has_two_dashes) {
            // The value of a switch such as `--build-id` is optional, so it can only be attached.
            let needs_value = has_name(GNU_LD_WITH_VALUE, name) || has_name(OTHER_WITH_VALUE, name);
            if needs_value || value.is_some() {
                return Some(Self::with_value(name, value));
            }
            return Some(Self::Switch { name });
        }

        if !has_two_dashes
            && !looks_long(name)
            && let Some(option) = Self::short_with_value(body)
        {
            return Some(option);
        }
        Some(Self::Switch { name })
    }

    fn short_with_value(body: &'a [u8]) -> Option<Self> {
        let (letter, rest) = body.split_at_checked(1)?;
        if !SHORT_WITH_VALUE.contains(&letter[0]) {
            return None;
        }
        let value = if rest.is_empty() { None } else { Some(rest) };
        Some(Self::with_value(letter.to_str().ok()?, value))
    }

    fn with_value(name: &'a str, value: Option<&'a [u8]>) -> Self {
        match value {
            Some(value) => Self::Attached { name, value },
            None => Self::Separate { name },
        }
    }
}

fn has_name(list: &[&str], name: &str) -> bool {
    list.binary_search(&name).is_ok()
}

/// The known long option that `name` spells out or abbreviates.
fn long_name(name: &str, has_two_dashes: bool) -> Option<&str> {
    // These would hide a library or an output of that name, so linkers want two dashes.
    if !has_two_dashes && ["library", "oformat", "omagic", "output"].contains(&name) {
        return None;
    }
    let lists = [GNU_LD_WITH_VALUE, OTHER_WITH_VALUE, GNU_LD_SWITCHES, OTHER_SWITCHES];
    if lists.iter().any(|list| has_name(list, name)) {
        return Some(name);
    }

    if !has_two_dashes && may_be_short_option(name) {
        return None;
    }
    let gnu_ld_names = GNU_LD_WITH_VALUE.iter().chain(GNU_LD_SWITCHES);
    let mut matches = gnu_ld_names.filter(|known| known.starts_with(name));
    match (matches.next(), matches.next()) {
        (Some(only), None) => Some(only),
        _ => None,
    }
}

/// Whether `-name` is a short option, with or without a value, even if a long one starts so.
fn may_be_short_option(name: &str) -> bool {
    match name.as_bytes() {
        [] | [_] | [b'l' | b'o', ..] => true,
        [letter, ..] => {
            SHORT_WITH_VALUE.contains(letter) && name.len() < MIN_AMBIGUOUS_ABBREVIATION
        }
    }
}

/// Whether `-name` is one of the many long switches that we have not listed, and not a short
/// option with its value: `-export-dynamic` is not `-e xport-dynamic`.
fn looks_long(name: &str) -> bool {
    match name.split_at_checked(1) {
        // A library can have any name, so here alone the switches are listed.
        Some(("l", _)) => name == "long-plt" || name.starts_with("lto-"),
        Some(("a", keyword)) => !["", "archive", "default", "shared"].contains(&keyword),
        Some(("b", format)) => {
            !(["", "binary", "default"].contains(&format) || format.starts_with("elf"))
        }
        // No symbol or emulation has a dash in its name.
        Some(("e" | "m" | "u", value)) => value.contains('-'),
        _ => false,
    }
}

/// Whether the argument after `arg` is its value.
pub fn takes_separate_value(arg: &[u8]) -> bool {
    matches!(GnuOption::parse(arg), Some(GnuOption::Separate { .. }))
}
