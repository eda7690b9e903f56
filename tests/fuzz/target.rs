//! The libFuzzer target for the parser that the variable `PARSER` names. See `build-support/fuzz`.

#![no_main]

use offlink::fuzzing::{FuzzTarget, PARSERS};
use std::sync::LazyLock;

static PARSER: LazyLock<FuzzTarget> = LazyLock::new(chosen_parser);

fn chosen_parser() -> FuzzTarget {
    let wanted = std::env::var("PARSER").expect("PARSER names a parser");

    for (name, parser) in PARSERS {
        if name == wanted {
            return parser;
        }
    }
    panic!("there is no parser named {wanted}");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER(bytes);
});
