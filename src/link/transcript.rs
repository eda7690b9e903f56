//! What one attempt at a link has to say. If another attempt may follow, all of it is held back,
//! since the user should hear only of the last.

use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::report::{self, Reported};
use bstr::ByteSlice;

pub struct Transcript {
    /// `None` if messages are printed at once.
    held: Option<Vec<Message>>,
    /// `--wrapper-strict`.
    is_strict: bool,
}

enum Message {
    Diagnostic(Diagnostic),
    StandardOutput(Vec<u8>),
    StandardError(Vec<u8>),
}

impl Transcript {
    pub fn direct(is_strict: bool) -> Self {
        Self { held: None, is_strict }
    }

    pub fn held(is_strict: bool) -> Self {
        Self { held: Some(Vec::new()), is_strict }
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Adds `diagnostics`, and fails if one of them is an error.
    pub fn report(&mut self, diagnostics: Vec<Diagnostic>) -> Result<(), Reported> {
        let mut has_error = false;
        for mut diagnostic in diagnostics {
            if self.is_strict && diagnostic.severity == Severity::StrictWarning {
                diagnostic.severity = Severity::Error;
            }
            has_error |= diagnostic.severity == Severity::Error;
            self.diagnostic(diagnostic);
        }

        if has_error { Err(Reported { status: 1 }) } else { Ok(()) }
    }

    pub fn diagnostic(&mut self, diagnostic: Diagnostic) {
        self.add(Message::Diagnostic(diagnostic));
    }

    pub fn standard_output(&mut self, bytes: Vec<u8>) {
        self.add(Message::StandardOutput(bytes));
    }

    pub fn standard_error(&mut self, bytes: Vec<u8>) {
        self.add(Message::StandardError(bytes));
    }

    /// Whether a tool has written `text` to the standard error that is held back.
    pub fn has_in_standard_error(&self, text: &[u8]) -> bool {
        self.held.iter().flatten().any(|message| match message {
            Message::StandardError(bytes) => bytes.contains_str(text),
            Message::Diagnostic(_) | Message::StandardOutput(_) => false,
        })
    }

    /// Prints what was held back, and from now on prints at once.
    pub fn release(&mut self) {
        for message in self.held.take().unwrap_or_default() {
            self.add(message);
        }
    }

    fn add(&mut self, message: Message) {
        if let Some(held) = &mut self.held {
            held.push(message);
            return;
        }
        match message {
            Message::Diagnostic(diagnostic) => report::diagnostic(&diagnostic),
            Message::StandardOutput(bytes) => report::standard_output(&bytes),
            Message::StandardError(bytes) => report::raw(&bytes),
        }
    }
}
