//! What a stage has to tell the user, as a value. Only `link.rs` and `cli/` print one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Note,
    Warning,
    /// The program may link and then not work. `--wrapper-strict` makes this an error.
    StrictWarning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// Lines of a tool's own output, which follow the message as they are. Whoever fills this in
    /// escapes the control characters, and may spare the tool's colours.
    pub tool_output: Vec<u8>,
}

impl Diagnostic {
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), tool_output: Vec::new() }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    pub fn strict_warning(message: impl Into<String>) -> Self {
        Self::new(Severity::StrictWarning, message)
    }
}
