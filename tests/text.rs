//! Response files, linker scripts and command lines mean the same however they are written.

mod common;

use common::seeded;
use offlink::fuzzing::{forwarded, response_file, response_words, script_files};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// An argument or a file name, with the quotes around it and the white space after it.
#[derive(Clone, Debug)]
struct Token {
    text: String,
    quote: &'static str,
    gap: String,
}

fn spell_out(tokens: &[Token]) -> String {
    let mut spelling = String::new();
    for Token { text, quote, gap } in tokens {
        spelling += &format!("{quote}{text}{quote}{gap}");
    }
    spelling
}

fn texts_of(tokens: &[Token]) -> Vec<Vec<u8>> {
    tokens.iter().map(|token| token.text.as_bytes().to_vec()).collect()
}

prop_compose! {
    fn any_response_file_token()(
        text in "[a-z/=#-]{1,8}",
        quote in select(&["", "'", "\""]),
        gap in "[ \t]|\r?\n{1,2}",
    ) -> Token {
        Token { text, quote, gap }
    }
}

/// White space and comments, as people and editors leave them between a script's tokens.
fn any_script_gap() -> impl Strategy<Value = String> {
    let part = select(&[" ", "\t", "\n", "\r\n", "\r\n\r\n", " /* a, (b) \"c */ "]);
    vec(part, 1..4).prop_map(|parts| parts.concat())
}

prop_compose! {
    fn any_script_token()(
        text in "[a-z][a-z0-9./+_-]{0,9}",
        quote in select(&["", "\""]),
        gap in any_script_gap(),
    ) -> Token {
        Token { text, quote, gap }
    }
}

/// One option or input on the wrapper's command line.
#[derive(Clone, Debug)]
enum Argument {
    ForOfflink(&'static str),
    ForLinker(Vec<OsString>),
}

fn any_argument() -> impl Strategy<Value = Argument> {
    let own_option = select(&["--wrapper-strict", "--device-linker=-o", "--compress"]);
    let linker_option =
        select(&["--wrapper-stricter", "--compress-debug-sections=zlib", "-pie", "-lm"]);
    let option_with_value = select(&["-o", "-soname", "-Map"]);
    let file_name = vec(b'A'..=255u8, 1..9);

    prop_oneof![
        own_option.prop_map(Argument::ForOfflink),
        linker_option.prop_map(|option| Argument::ForLinker(vec![option.into()])),
        // The value of a linker's option is the linker's, even if it looks like one of our options.
        option_with_value
            .prop_map(|option| Argument::ForLinker(vec![option.into(), "--dry-run".into()])),
        file_name.prop_map(|name| Argument::ForLinker(vec![OsString::from_vec(name)])),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn response_files(args in vec(vec(1..=255u8, 0..12), 0..8)) {
        let file = response_file(&args);

        prop_assert_eq!(response_words(&file), args);
    }

    #[test]
    fn response_files_however_saved(
        tokens in vec(any_response_file_token(), 1..8),
        mark in select(&["", BYTE_ORDER_MARK]),
    ) {
        let file = format!("{mark}{}", spell_out(&tokens).trim_end());

        prop_assert_eq!(response_words(file.as_bytes()), texts_of(&tokens));
    }

    #[test]
    fn scripts_however_saved(
        names in vec(any_script_token(), 1..6),
        keyword in select(&["INPUT", "GROUP"]),
        gap in any_script_gap(),
    ) {
        let script = format!("{gap}{keyword}{gap}({gap}{})", spell_out(&names));

        prop_assert_eq!(script_files(script.as_bytes()), Some(texts_of(&names)));
    }

    #[test]
    fn only_our_options_leave_the_command_line(arguments in vec(any_argument(), 0..12)) {
        let mut command_line = Vec::new();
        let mut expected = Vec::new();

        for argument in arguments {
            match argument {
                Argument::ForOfflink(option) => command_line.push(option.into()),
                Argument::ForLinker(args) => {
                    command_line.extend(args.clone());
                    expected.extend(args);
                }
            }
        }

        prop_assert_eq!(forwarded(command_line), Some(expected));
    }
}
