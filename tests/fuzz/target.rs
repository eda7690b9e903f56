//! The libFuzzer target for the parser that the variable `PARSER` names. See `build-support/fuzz`.

#![no_main]

use offlink::fuzzing::{PARSERS, FuzzTarget};
use std::sync::LazyLock;

static PARSER: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER names a parser");
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("a known parser").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER(bytes);
});
