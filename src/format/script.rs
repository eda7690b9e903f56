//! Linker scripts, as far as they bring files or symbols into a link.
//!
//! ```text
//! INPUT(files)  GROUP(files)  AS_NEEDED(files)  STARTUP(file)  INCLUDE file
//! SEARCH_DIR(directory)  EXTERN(symbols)  ENTRY(symbol)  symbol = expression;
//! ```
//!
//! All else is passed over: whether a script is valid is for the linker to say.

use super::{Result, malformed};
use bstr::ByteSlice;

const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScriptCommand<'a> {
    /// A path, or `-lNAME`.
    File {
        name: &'a [u8],
        as_needed: bool,
    },
    StartGroup,
    EndGroup,
    SearchDir(&'a [u8]),
    Include(&'a [u8]),
    Reference(&'a [u8]),
    Entry(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a [u8]),
    Quoted(&'a [u8]),
    Mark(u8),
}

pub fn parse(text: &[u8]) -> Result<Vec<ScriptCommand<'_>>> {
    if text.contains(&0) {
        malformed!("this is not a linker script");
    }
    let mut parser = ScriptParser {
        rest: text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text),
        commands: Vec::new(),
    };
    while let Some(token) = parser.token(b"(){};,=")? {
        parser.command(token)?;
    }
    Ok(parser.commands)
}

/// The words of an expression that could be symbols.
pub fn symbols_in(expression: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = expression.split(|&byte| !is_symbol_byte(byte));
    words.filter(|word| word.first().is_some_and(|first| !first.is_ascii_digit()))
}

fn is_symbol_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte) || !byte.is_ascii()
}

struct ScriptParser<'a> {
    rest: &'a [u8],
    commands: Vec<ScriptCommand<'a>>,
}

impl<'a> ScriptParser<'a> {
    fn command(&mut self, token: Token<'a>) -> Result<()> {
        match token {
            Token::Word(b"INCLUDE") => {
                if let Some(Token::Word(name) | Token::Quoted(name)) = self.token(b"{};")? {
                    self.commands.push(ScriptCommand::Include(name));
                }
            }
            Token::Word(keyword) if self.opens()? => match keyword {
                b"INPUT" | b"STARTUP" => self.files(false, 0)?,
                b"GROUP" => {
                    self.commands.push(ScriptCommand::StartGroup);
                    self.files(false, 0)?;
                    self.commands.push(ScriptCommand::EndGroup);
                }
                b"SEARCH_DIR" => self.names(ScriptCommand::SearchDir)?,
                b"EXTERN" => self.names(ScriptCommand::Reference)?,
                b"ENTRY" => self.names(ScriptCommand::Entry)?,
                _ => {}
            },
            Token::Mark(b'=') => {
                while let Some(Token::Word(word) | Token::Quoted(word)) = self.operand()? {
                    self.commands.extend(symbols_in(word).map(ScriptCommand::Reference));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The next word of an expression, which a semicolon or a brace ends.
    fn operand(&mut self) -> Result<Option<Token<'a>>> {
        loop {
            let before = self.rest;
            match self.token(b"(){};,")? {
                Some(Token::Mark(b'(' | b')' | b',')) => {}
                // `PROVIDE(a = b)` may lack its semicolon.
                Some(Token::Word(b"INPUT" | b"GROUP" | b"INCLUDE" | b"SEARCH_DIR" | b"EXTERN")) => {
                    self.rest = before;
                    return Ok(None);
                }
                token => return Ok(token),
            }
        }
    }

    /// Takes an opening parenthesis if one comes next.
    fn opens(&mut self) -> Result<bool> {
        self.skip_space()?;
        let Some(rest) = self.rest.strip_prefix(b"(") else { return Ok(false) };
        self.rest = rest;
        Ok(true)
    }

    fn files(&mut self, as_needed: bool, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            malformed!("the script nests AS_NEEDED more than {MAX_NESTING} deep");
        }
        while let Some(name) = self.item()? {
            if name == b"AS_NEEDED" && self.opens()? {
                self.files(true, depth + 1)?;
            } else {
                self.commands.push(ScriptCommand::File { name, as_needed });
            }
        }
        Ok(())
    }

    fn names(&mut self, command: fn(&'a [u8]) -> ScriptCommand<'a>) -> Result<()> {
        while let Some(name) = self.item()? {
            self.commands.push(command(name));
        }
        Ok(())
    }

    /// The next name of a list in parentheses.
    fn item(&mut self) -> Result<Option<&'a [u8]>> {
        loop {
            match self.token(b"(),")? {
                Some(Token::Word(name) | Token::Quoted(name)) => return Ok(Some(name)),
                Some(Token::Mark(b',')) => {}
                Some(Token::Mark(b')')) => return Ok(None),
                _ => malformed!("a list in the script lacks its closing parenthesis"),
            }
        }
    }

    /// The next token, where each of `marks` is a token of its own.
    fn token(&mut self, marks: &[u8]) -> Result<Option<Token<'a>>> {
        self.skip_space()?;
        let (token, rest) = match self.rest {
            [] => return Ok(None),
            [b'"', rest @ ..] => match rest.split_once_str("\"") {
                Some((text, rest)) => (Token::Quoted(text), rest),
                None => malformed!("a quotation in the script has no end"),
            },
            [mark, rest @ ..] if marks.contains(mark) => (Token::Mark(*mark), rest),
            text => {
                let (word, rest) = text.split_at(word_length(text, marks));
                (Token::Word(word), rest)
            }
        };
        self.rest = rest;
        Ok(Some(token))
    }

    fn skip_space(&mut self) -> Result<()> {
        loop {
            self.rest = match self.rest.trim_ascii_start() {
                [b'/', b'*', rest @ ..] => match rest.split_once_str("*/") {
                    Some((_, rest)) => rest,
                    None => malformed!("a comment in the script has no end"),
                },
                [b'#', rest @ ..] => rest.split_once_str("\n").map_or(&[], |(_, rest)| rest),
                rest => {
                    self.rest = rest;
                    return Ok(());
                }
            };
        }
    }
}

/// The length of the word that `text` starts with.
fn word_length(text: &[u8], marks: &[u8]) -> usize {
    for (at, byte) in text.iter().enumerate().skip(1) {
        let is_delimiter = byte.is_ascii_whitespace() || marks.contains(byte) || *byte == b'"';
        if is_delimiter || opens_comment(&text[at..]) {
            return at;
        }
    }
    text.len()
}

/// Whether a comment starts within a word. `lib/*.o` is a pattern; `a.o/* why */` is not.
fn opens_comment(text: &[u8]) -> bool {
    matches!(text, [b'/', b'*', next, ..] if next.is_ascii_whitespace())
}
