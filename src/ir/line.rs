//! One line of IR as tokens. LLVM prints a statement a line, and escapes quotes and line ends
//! within strings.

use std::fmt;
use std::ops::{Index, Range};

const OPENING: [&str; 4] = ["(", "[", "{", "<"];
const CLOSING: [&str; 4] = [")", "]", "}", ">"];
const PUNCTUATION: &[u8] = b"()[]{}<>,=|*";

/// A line under edit. Indexing gives the tokens as they were read, and an edit moves no index.
///
/// A token keeps its sigil and its quotes. So `%ptr`, `ptr:` and `c"ptr"` never equal `ptr`.
pub struct Line<'a> {
    tokens: Vec<Token<'a>>,
}

struct Token<'a> {
    space_before: &'a str,
    text: &'a str,
    replacement: Option<String>,
}

/// A call, or the head of a function.
pub struct Signature {
    /// The last token of the callee.
    pub name: usize,
    pub arguments: Vec<Range<usize>>,
    /// The closing parenthesis.
    pub end: usize,
}

impl<'a> Line<'a> {
    /// Reads `text`, without its comment.
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Vec::new();
        let mut rest = text;
        loop {
            let start = rest.trim_ascii_start();
            if start.is_empty() || start.starts_with(';') {
                return Self { tokens };
            }

            let space_before = &rest[..rest.len() - start.len()];
            let (text, after) = start.split_at(token_length(start.as_bytes()));
            tokens.push(Token { space_before, text, replacement: None });
            rest = after;
        }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn find(&self, token: &str) -> Option<usize> {
        self.find_in(0..self.len(), token)
    }

    pub fn find_in(&self, mut range: Range<usize>, token: &str) -> Option<usize> {
        range.find(|&index| &self[index] == token)
    }

    pub fn has(&self, token: &str) -> bool {
        self.find(token).is_some()
    }

    /// The first `token` from `start` on that is in no bracket opened since.
    pub fn find_unnested(&self, start: usize, token: &str) -> Option<usize> {
        let mut index = start;
        while index < self.len() && !CLOSING.contains(&&self[index]) {
            if &self[index] == token {
                return Some(index);
            }
            index = self.skip(index);
        }
        None
    }

    /// The index after the token at `index`, or after its whole group if it opens a bracket.
    pub fn skip(&self, index: usize) -> usize {
        let mut depth = 0;
        for end in index..self.len() {
            depth += i32::from(OPENING.contains(&&self[end]));
            depth -= i32::from(CLOSING.contains(&&self[end]));
            if depth <= 0 {
                return end + 1;
            }
        }
        self.len().max(index + 1)
    }

    /// The items, between commas, from `start` to the end of their bracket or of the line.
    pub fn items(&self, start: usize) -> Vec<Range<usize>> {
        let mut items = Vec::new();
        let mut item = start..start;
        while item.end < self.len() && !CLOSING.contains(&&self[item.end]) {
            if &self[item.end] == "," {
                items.push(item.clone());
                item = item.end + 1..item.end + 1;
            } else {
                item.end = self.skip(item.end);
            }
        }
        if !item.is_empty() {
            items.push(item);
        }
        items
    }

    /// The tokens of the type that begins at `start`.
    pub fn type_at(&self, start: usize) -> Range<usize> {
        if &self[start + 1] == "addrspace" {
            return start..self.skip(start + 2);
        }
        start..self.skip(start)
    }

    /// The number of the first `addrspace(N)` in `range`, or else 0.
    pub fn address_space_in(&self, range: Range<usize>) -> &str {
        self.find_in(range, "addrspace").map_or("0", |index| &self[index + 2])
    }

    /// The index of an instruction's opcode, which follows the name of its result.
    pub fn opcode(&self) -> usize {
        if &self[1] == "=" { 2 } else { 0 }
    }

    /// The signature of a `define`, a `declare` or a `call`.
    pub fn signature(&self) -> Option<Signature> {
        let open = match &self[0] {
            "define" | "declare" => (0..self.len()).find(|&at| self[at].starts_with('@'))? + 1,
            _ => self.last_parenthesis(self.find_in(0..self.opcode() + 2, "call")?)?,
        };
        Some(Signature {
            name: open - 1,
            arguments: self.items(open + 1),
            end: self.skip(open) - 1,
        })
    }

    fn last_parenthesis(&self, start: usize) -> Option<usize> {
        let mut last = self.find_unnested(start, "(")?;
        while let Some(next) = self.find_unnested(self.skip(last), "(") {
            last = next;
        }
        Some(last)
    }

    /// The text of `range`, with the edits so far.
    pub fn text(&self, range: Range<usize>) -> String {
        self.spaced_text(range).trim_start().into()
    }

    fn spaced_text(&self, range: Range<usize>) -> String {
        let mut text = String::new();
        for token in self.tokens.get(range).unwrap_or_default() {
            let current = token.replacement.as_deref().unwrap_or(token.text);
            if !current.is_empty() {
                text.push_str(token.space_before);
                text.push_str(current);
            }
        }
        text
    }

    pub fn replace(&mut self, index: usize, text: impl Into<String>) {
        if let Some(token) = self.tokens.get_mut(index) {
            token.replacement = Some(text.into());
        }
    }

    pub fn replace_range(&mut self, range: Range<usize>, text: impl Into<String>) {
        for index in range.clone() {
            self.replace(index, "");
        }
        self.replace(range.start, text);
    }

    /// Replaces each `token` of the line.
    pub fn replace_all(&mut self, token: &str, text: &str) {
        for index in 0..self.len() {
            if &self[index] == token {
                self.replace(index, text);
            }
        }
    }

    pub fn insert_after(&mut self, index: usize, text: &str) {
        self.replace(index, format!("{} {text}", self.text(index..index + 1)));
    }

    /// Changes the length of each array type that has the length `old`.
    pub fn resize_arrays(&mut self, old: &str, new: &str) {
        for index in 0..self.len() {
            if &self[index] == "[" && &self[index + 1] == old && &self[index + 2] == "x" {
                self.replace(index + 1, new);
            }
        }
    }
}

/// Past the end of the line the tokens are empty.
impl Index<usize> for Line<'_> {
    type Output = str;

    fn index(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| token.text)
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spaced_text(0..self.len()))
    }
}

/// Lets `change` edit the line in `text`.
pub fn edit<T>(text: &mut String, change: impl FnOnce(&mut Line) -> T) -> T {
    let mut line = Line::new(text);
    let result = change(&mut line);
    if line.tokens.iter().any(|token| token.replacement.is_some()) {
        *text = line.to_string();
    }
    result
}

fn token_length(text: &[u8]) -> usize {
    let mut is_quoted = false;
    for (index, byte) in text.iter().enumerate() {
        is_quoted ^= *byte == b'"';
        if !is_quoted && (byte.is_ascii_whitespace() || *byte == b';' || PUNCTUATION.contains(byte))
        {
            return index.max(1);
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_names_and_comments_hide_no_keyword() {
        let mut line =
            Line::new(r#"@"a hidden (" = hidden constant [9 x i8] c"; hidden" ; hidden"#);
        line.replace_all("hidden", "");

        assert_eq!(line.to_string(), r#"@"a hidden (" = constant [9 x i8] c"; hidden""#);
    }

    #[test]
    fn a_call_has_the_arguments_in_its_last_parentheses() {
        let line = Line::new(
            "%1 = tail call addrspace(4) i32 (i8, ...) %f(<2 x i8> <i8 1, i8 2>, i1 %b) #0",
        );
        let call = line.signature().unwrap();

        let arguments: Vec<_> = call.arguments.into_iter().map(|item| line.text(item)).collect();
        assert_eq!(&line[call.name], "%f");
        assert_eq!(arguments, ["<2 x i8> <i8 1, i8 2>", "i1 %b"]);
        assert_eq!(&line[call.end + 1], "#0");
    }

    #[test]
    fn other_instructions_have_no_signature() {
        assert!(Line::new("%call = load ptr addrspace(4), ptr %call.1").signature().is_none());
    }
}
