//! Response files, in GNU quoting.
//!
//! ```text
//! white space separates words; '...' and "..." protect it
//! a backslash makes the next byte literal, also inside quotes
//! ```
//!
//! Unlike in a shell there are no comments, and a quote that is never closed runs to the end.

use std::borrow::Cow;

/// The words of a response file. Like LLVM, this honours a byte-order mark; any other file
/// is bytes, since paths are.
pub fn parse(file: &[u8]) -> Vec<Vec<u8>> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    split(&match file {
        [0xEF, 0xBB, 0xBF, rest @ ..] => rest.into(),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => file.into(),
    })
}

pub fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().push(bytes.next().unwrap_or(byte)),
            (b'\'' | b'"', None) => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (_, Some(open)) if byte == open => quote = None,
            (b' ' | b'\t'..=b'\r' | 0, None) => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words
}

/// A response file that GNU's linkers, LLVM's tools and mold all split into `words`.
pub fn encode<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut file = Vec::new();
    for word in words {
        file.push(b'"');
        for &byte in word {
            file.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            file.push(byte);
        }
        file.extend(b"\"\n");
    }
    file
}
