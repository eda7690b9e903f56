//! The symbols of a PTX module, which has no table of them but declares each with its linkage.

use crate::format::symbol::{Binding, Symbol};
use bstr::ByteSlice;

/// Far more than the attributes and the result of any function take.
const MAX_WORDS_BEFORE_NAME: usize = 64;

/// The symbols that other modules can see. Compilers start a line with each such declaration.
pub fn read(ptx: &[u8]) -> Vec<Symbol<'_>> {
    let mut symbols = Vec::new();
    let mut rest = ptx.trim_ascii_start();
    while !rest.is_empty() {
        symbols.extend(declared_symbol(rest));
        let (_line, after) = rest.split_once_str("\n").unwrap_or_default();
        rest = after.trim_ascii_start();
    }
    symbols
}

/// The symbol that `text` starts by declaring, such as `.extern .func (.param .b32 result) name`.
fn declared_symbol(text: &[u8]) -> Option<Symbol<'_>> {
    let (linkage, mut rest) = split_word(text);
    let binding = match linkage {
        b".visible" => Binding::Defined,
        b".extern" => Binding::Undefined,
        b".weak" => Binding::Weak,
        b".common" => Binding::Common,
        _ => return None,
    };

    // The name is the first word outside parentheses that is no directive and no number.
    let mut is_function = false;
    let mut depth = 0;
    for _ in 0..MAX_WORDS_BEFORE_NAME {
        let word;
        (word, rest) = split_word(rest.trim_ascii_start());
        match word {
            b"" | b";" => return None,
            b"(" => depth += 1,
            b")" => depth -= 1,
            b".entry" | b".func" => is_function = true,
            [b'.' | b'0'..=b'9', ..] => {}
            _ if depth > 0 => {}
            name => return Some(Symbol { name, binding, is_function, is_hidden: false }),
        }
    }
    None
}

/// The name, directive, number or sign that `text` starts with, and what follows it.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte);
    let length = text.iter().take_while(is_in_word).count().max(1);
    text.split_at(length.min(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_declaration_gives_its_symbol() {
        let ptx = b".version 8.8\r\n\
            // .visible .entry commented()\n\
            .extern .func  (.param .align 4 .b8 result[12]) called\n(\n.param .b32 x\n)\n;\n\
            \t.visible .global .attribute(.managed) .align 4 .u32 managed;\n\
            .visible .const .align 4 .b8 table[16] = {1, 2};\n\
            .global .u32 private;\n\
            .common .global .u32 tentative;\n\
            .weak .entry\n_Z4fillIiEvv()\n{ ret; }\n\
            .extern .func (\0\0";

        let found: Vec<_> = read(ptx)
            .iter()
            .map(|symbol| (symbol.name.to_str().unwrap(), symbol.binding, symbol.is_function))
            .collect();

        let expected = [
            ("called", Binding::Undefined, true),
            ("managed", Binding::Defined, false),
            ("table", Binding::Defined, false),
            ("tentative", Binding::Common, false),
            ("_Z4fillIiEvv", Binding::Weak, true),
        ];
        assert_eq!(found, expected);
    }
}
