//! Messages to the user, in the toolchain's habit: `offlink: error: ...`. Control characters are
//! escaped here, on the way out, so no caller has to think of them.

use super::diagnostic::{Diagnostic, Severity};
use super::escape;
use anstyle::{AnsiColor, Style};
use std::fmt::Display;
use std::io::Write;

/// A failure that the user has been told of already.
#[derive(Debug, thiserror::Error)]
#[error("the link failed")]
pub struct Reported {
    pub status: u8,
}

pub fn error(message: impl Display) {
    labelled("error", AnsiColor::Red, message);
}

/// An error whose first line is the message, and whose other lines are its details.
pub fn error_with_details(text: &str) {
    let Some((message, details)) = text.split_once('\n') else { return error(text) };
    error(message);
    raw(format!("{details}\n").as_bytes());
}

pub fn warning(message: impl Display) {
    labelled("warning", AnsiColor::Magenta, message);
}

pub fn note(message: impl Display) {
    labelled("note", AnsiColor::Cyan, message);
}

/// Passes on what is meant for standard output during a link, which a closed pipe must not fail.
pub fn standard_output(bytes: &[u8]) {
    let _ = std::io::stdout().write_all(&escape::lines(bytes));
}

/// Writes whole lines to standard error, without a label.
pub fn raw(lines: &[u8]) {
    write(&escape::lines(lines));
}

/// Writes to standard error in one piece. If that fails there is nobody to tell.
fn write(bytes: &[u8]) {
    let _ = std::io::stderr().write_all(bytes);
}

fn labelled(label: &str, colour: AnsiColor, message: impl Display) {
    let style = match anstream::AutoStream::choice(&std::io::stderr()) {
        anstream::ColorChoice::Never => Style::new(),
        _ => colour.on_default().bold(),
    };
    let message = escape::one_line(&message.to_string());
    write(format!("offlink: {style}{label}:{style:#} {message}\n").as_bytes());
}

pub fn diagnostic(diagnostic: &Diagnostic) {
    match diagnostic.severity {
        Severity::Note => note(&diagnostic.message),
        Severity::Warning | Severity::StrictWarning => warning(&diagnostic.message),
        Severity::Error => error(&diagnostic.message),
    }
    write(&diagnostic.tool_output);
}

/// "a, b, c", cut short after `most` items.
pub fn list(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn list_all(items: impl IntoIterator<Item = impl Display>) -> String {
    list(items, usize::MAX)
}
