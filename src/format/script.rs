//! Linker scripts, as far as they bring files or symbols into a link.
//!
//! ```text
//! INPUT(files)  GROUP(files)  AS_NEEDED(files)  STARTUP(file)  INCLUDE file
//! SEARCH_DIR(directory)  EXTERN(symbols)  ENTRY(symbol)
//! symbol = expression;  PROVIDE(symbol = expression)  ASSERT(expression, message)  LONG(expression)
//! ```
//!
//! All else is passed over: whether a script is valid is for the linker to say.

use super::{Result, malformed};
use bstr::ByteSlice;

const MAX_NESTING: usize = 64;

/// The bytes that are tokens of their own, outside lists of files.
const MARKS: &[u8] = b"(){};,=";

/// The functions whose operand names a section, a memory region or a constant, and no symbol.
const FUNCTIONS_OF_NAMES: [&[u8]; 7] =
    [b"ADDR", b"ALIGNOF", b"CONSTANT", b"LENGTH", b"LOADADDR", b"ORIGIN", b"SIZEOF"];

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
    Symbol(SymbolStatement),
}

/// A command that bears on which archive members are extracted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SymbolStatement {
    Extern(Vec<u8>),
    Entry(Vec<u8>),
    Assignment(Assignment),
}

/// An expression that assigns nothing, as that of `ASSERT`, counts as an assignment to `.`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub name: Vec<u8>,
    /// `PROVIDE` defines the name only if the link needs it.
    pub is_provided: bool,
    /// The words of the expression that could be symbols.
    pub references: Vec<Vec<u8>>,
    /// The symbols that the expression tests with `DEFINED`, which is no reference.
    pub tested: Vec<Vec<u8>>,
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
    let mut previous = None;
    while let Some(token) = parser.token(MARKS)? {
        parser.command(token, previous)?;
        previous = Some(token);
    }
    Ok(parser.commands)
}

/// The value of `--defsym`. A malformed one is the linker's to report, and refers to nothing.
pub fn parse_defsym(value: &[u8]) -> Assignment {
    let (name, expression) = value.split_once_str("=").unwrap_or_default();
    let mut parser = ScriptParser { rest: expression, commands: Vec::new() };
    parser.expression(name.trim_ascii()).unwrap_or_default()
}

/// The words of an expression that could be symbols.
fn symbols_in(expression: &[u8]) -> impl Iterator<Item = &[u8]> {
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
    fn command(&mut self, token: Token<'a>, previous: Option<Token>) -> Result<()> {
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
                b"EXTERN" => self.symbols(SymbolStatement::Extern)?,
                b"ENTRY" => self.symbols(SymbolStatement::Entry)?,
                b"PROVIDE" | b"PROVIDE_HIDDEN" => self.provide()?,
                b"ASSERT" | b"BYTE" | b"SHORT" | b"LONG" | b"QUAD" | b"SQUAD" => {
                    self.assignment(b".", false)?;
                }
                _ => {}
            },
            // `==` compares.
            Token::Mark(b'=') if !self.rest.starts_with(b"=") => {
                if let Some(Token::Word(name) | Token::Quoted(name)) = previous {
                    self.assignment(name, false)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn symbols(&mut self, statement: fn(Vec<u8>) -> SymbolStatement) -> Result<()> {
        self.names(|name| ScriptCommand::Symbol(statement(name.into())))
    }

    fn provide(&mut self) -> Result<()> {
        if let Some(Token::Word(name) | Token::Quoted(name)) = self.token(MARKS)?
            && self.token(MARKS)? == Some(Token::Mark(b'='))
        {
            self.assignment(name, true)?;
        }
        Ok(())
    }

    fn assignment(&mut self, name: &[u8], is_provided: bool) -> Result<()> {
        let assignment = Assignment { is_provided, ..self.expression(name)? };
        self.commands.push(ScriptCommand::Symbol(SymbolStatement::Assignment(assignment)));
        Ok(())
    }

    /// Reads the expression that is assigned to `name`, and the mark that ends it.
    fn expression(&mut self, name: &[u8]) -> Result<Assignment> {
        let mut assignment = Assignment { name: name.into(), ..Assignment::default() };
        let mut depth = 0_usize;
        loop {
            match self.token(MARKS)? {
                Some(Token::Word(word)) => self.operands(word, &mut assignment)?,
                Some(Token::Quoted(symbol)) => assignment.references.push(symbol.into()),
                Some(Token::Mark(b'(')) => depth += 1,
                Some(Token::Mark(b')')) if depth > 0 => depth -= 1,
                Some(Token::Mark(b',')) if depth > 0 => {}
                Some(Token::Mark(b'=')) => {}
                _ => return Ok(assignment),
            }
        }
    }

    /// Notes the symbols in `word`, which may hold operators too, as `a+DEFINED` does.
    fn operands(&mut self, word: &[u8], assignment: &mut Assignment) -> Result<()> {
        for name in symbols_in(word) {
            let takes_name = name == b"DEFINED" || FUNCTIONS_OF_NAMES.contains(&name);
            if !takes_name || !self.opens()? {
                assignment.references.push(name.into());
                continue;
            }
            while let Some(operand) = self.item()? {
                if name == b"DEFINED" {
                    assignment.tested.push(operand.into());
                }
            }
        }
        Ok(())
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

    fn names(&mut self, command: impl Fn(&'a [u8]) -> ScriptCommand<'a>) -> Result<()> {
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
