//! Makes control characters visible. A file, member or symbol name may hold any bytes, and a
//! terminal would obey an escape sequence among them.

/// For text that must stay on one line, such as a name.
pub fn one_line(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped += &spelling(character);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// For text that is laid out in lines already. Newlines and tabs stay, and so do bytes that are
/// not UTF-8, which a terminal does not obey.
pub fn lines(text: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() && !matches!(character, '\n' | '\t') {
                escaped.extend(spelling(character).bytes());
            } else {
                escaped.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
        escaped.extend(chunk.invalid());
    }
    escaped
}

/// A shell reads both forms back within `$'...'`. JSON's writer leaves only the characters from DEL
/// on unescaped, and JSON reads the second form, so escaping JSON does not change its meaning.
fn spelling(control: char) -> String {
    match u32::from(control) {
        code @ ..0x20 => format!("\\x{code:02x}"),
        code => format!("\\u{code:04x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_start_a_line_or_an_escape_sequence() {
        assert_eq!(one_line("é\n\t\x1b[2J\u{9b}"), r"é\x0a\x09\x1b[2J\u009b");
    }

    #[test]
    fn lines_keep_their_layout_and_their_encoding() {
        assert_eq!(lines(b"a\tb\r\n\xe9\x07"), b"a\tb\\x0d\n\xe9\\x07");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let name = "\x1b\x7f\u{9b}";
        let json = serde_json::to_vec(name).unwrap();
        let escaped = lines(&json);

        assert!(escaped.iter().all(u8::is_ascii_graphic));
        assert_eq!(serde_json::from_slice::<String>(&escaped).unwrap(), name);
    }
}
