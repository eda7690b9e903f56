//! Random command lines, as plain data.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use std::collections::BTreeMap;

/// What every bitcode file calls once it is compiled, although its symbol table does not say so.
pub const LIBCALL: &str = "__divti3";

pub const PLAIN_NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const ALL_NAMES: [&str; 9] = ["a", "b", "c", "d", "e", "f", "__wrap_a", "__real_a", LIBCALL];

/// Options and scripts that refer to the symbol `$`. Not every linker takes each of them.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "--undefined=$", "-u$", "-undefined $", "--undef=$", "--undefined-glob=$*",
    "--entry=$", "-e $", "--defsym=z=$", "--defsym b=1", "--wrap=a", "-wrap a",
];
#[rustfmt::skip]
const SCRIPTS: &[&str] = &[
    "EXTERN($)", "ENTRY($)", "z = $;", "PROVIDE(z = $);", "PROVIDE(f = $ + 1);", "z = DEFINED($) ? $ : 0;",
];

/// How a file defines a symbol, or refers to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Data,
    Function,
    Weak,
    Common,
    Undefined,
    WeakUndefined,
}

/// A role that is listed more often is drawn more often.
const WEIGHTED_ROLES: [Role; 9] = [
    Role::Data,
    Role::Function,
    Role::Function,
    Role::Weak,
    Role::Common,
    Role::Undefined,
    Role::Undefined,
    Role::Undefined,
    Role::WeakUndefined,
];

/// The symbol table of one file.
pub type Symbols = BTreeMap<&'static str, Role>;

#[derive(Clone, Debug)]
pub struct Object {
    pub symbols: Symbols,
    /// This counts only in a link with LTO.
    pub is_bitcode: bool,
}

/// One part of a linker's command line.
#[derive(Clone, Debug)]
pub enum Input {
    Object(Object),
    Shared {
        symbols: Symbols,
        as_needed: bool,
    },
    /// `whole` is a spelling of `--whole-archive`.
    Archive {
        members: Vec<Object>,
        whole: Option<&'static str>,
    },
    /// Between `--start-group` and `--end-group`, or in a script's `GROUP`.
    Group {
        archives: Vec<Vec<Object>>,
        by_script: bool,
    },
    FirstArchiveAgain,
    Option(String),
    /// After `-T`, or among the inputs.
    Script {
        text: String,
        is_main: bool,
    },
}

#[derive(Clone, Debug)]
pub struct CommandLine {
    pub inputs: Vec<Input>,
    pub uses_lto: bool,
}

prop_compose! {
    fn any_symbols()(
        mut symbols in btree_map(select(&ALL_NAMES), select(&WEIGHTED_ROLES), 1..4),
    ) -> Symbols {
        // No program defines this name, and what a linker makes of a definition is an accident.
        symbols.retain(|name, role| *name != "__real_a" || *role == Role::Undefined);
        // A library call is a function, so it is never a common symbol.
        symbols.retain(|name, role| *name != LIBCALL || *role != Role::Common);
        symbols
    }
}

prop_compose! {
    fn any_object()(symbols in any_symbols(), is_bitcode in prop::bool::weighted(0.3)) -> Object {
        Object { symbols, is_bitcode }
    }
}

fn any_members() -> impl Strategy<Value = Vec<Object>> {
    vec(any_object(), 1..4)
}

prop_compose! {
    fn any_shared_library()(symbols in any_symbols(), as_needed: bool) -> Input {
        Input::Shared { symbols, as_needed }
    }
}

prop_compose! {
    fn any_archive()(
        members in any_members(),
        whole in prop::option::weighted(0.1, select(&["--whole-archive", "-whole-archive", "--whole"])),
    ) -> Input {
        Input::Archive { members, whole }
    }
}

prop_compose! {
    fn any_group()(archives in vec(any_members(), 2..4), by_script: bool) -> Input {
        Input::Group { archives, by_script }
    }
}

prop_compose! {
    fn any_option()(option in select(OPTIONS), name in select(&PLAIN_NAMES)) -> Input {
        Input::Option(option.replace('$', name))
    }
}

prop_compose! {
    fn any_script()(text in select(SCRIPTS), name in select(&PLAIN_NAMES), is_main: bool) -> Input {
        Input::Script { text: text.replace('$', name), is_main }
    }
}

fn any_input() -> impl Strategy<Value = Input> {
    prop_oneof![
        4 => any_object().prop_map(Input::Object),
        2 => any_shared_library(),
        6 => any_archive(),
        2 => any_group(),
        1 => Just(Input::FirstArchiveAgain),
        3 => any_option(),
        2 => any_script(),
    ]
}

prop_compose! {
    pub fn any_command_line()(
        main in any_object(),
        mut inputs in vec(any_input(), 2..7),
        uses_lto in prop::bool::weighted(0.25),
    ) -> CommandLine {
        inputs.insert(0, Input::Object(main));
        CommandLine { inputs, uses_lto }
    }
}
