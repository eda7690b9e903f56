//! Response files, in GNU quoting.
//!
//! ```text
//! white space separates arguments; '...' and "..." protect it
//! a backslash makes the next byte literal, also inside quotes
//! ```
//!
//! Unlike in a shell there are no comments, and a quote that is never closed runs to the end.
//! The rules are those of libiberty's `buildargv` and LLVM's `TokenizeGNUCommandLine`.

/// The arguments in a response file. Like LLVM, this honours a byte-order mark. Any other file
/// is bytes, since paths are.
pub fn parse(file: &[u8]) -> Vec<Vec<u8>> {
    match file {
        [0xEF, 0xBB, 0xBF, text @ ..] => split(text),
        [0xFF, 0xFE, text @ ..] => split(decode_utf16(text, u16::from_le_bytes).as_bytes()),
        [0xFE, 0xFF, text @ ..] => split(decode_utf16(text, u16::from_be_bytes).as_bytes()),
        text => split(text),
    }
}

fn decode_utf16(text: &[u8], to_unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, _odd_byte) = text.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(to_unit).collect();
    String::from_utf16_lossy(&units)
}

pub fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let mut args = Vec::new();
    // This is `None` between arguments. An empty one is what `""` gives.
    let mut current: Option<Vec<u8>> = None;
    let mut open_quote = None;

    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if open_quote.is_none() && is_separator(byte) {
            args.extend(current.take());
            continue;
        }

        let arg = current.get_or_insert_default();
        match byte {
            b'\\' => arg.push(bytes.next().unwrap_or(byte)),
            b'\'' | b'"' if open_quote.is_none() => open_quote = Some(byte),
            _ if open_quote == Some(byte) => open_quote = None,
            _ => arg.push(byte),
        }
    }

    args.extend(current);
    args
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r' | 0)
}

/// A response file that GNU's linkers, LLVM's tools and mold all split into `args`.
pub fn encode<'a>(args: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut file = Vec::new();
    for arg in args {
        file.push(b'"');
        for &byte in arg {
            if byte == b'"' || byte == b'\\' {
                file.push(b'\\');
            }
            file.push(byte);
        }
        file.extend(b"\"\n");
    }
    file
}
