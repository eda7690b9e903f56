//! Turns what the tools printed into diagnostics that a person can read: with the user's file
//! names in place of ours, and each message once however many targets it came from.

use super::Execution;
use super::merge::{MergedMessage, Merger, split_into_messages};
use super::tool_output::Placeholder;
use crate::format::symbols::{self, demangle};
use crate::graph::{Action, Arg, Artifact, ArtifactId, GoalId, Origin, Plan};
use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::escape;
use crate::sys::report::{list, list_all};
use crate::sys::runner::DEVICE_COMMAND_MARK;
use bstr::ByteSlice;
use std::cell::OnceCell;
use std::collections::HashMap;

const MAX_ORIGINS: usize = 3;
const COLOUR_OPTIONS: [&str; 3] =
    ["--color-diagnostics", "--color-diagnostics=always", "-fcolor-diagnostics"];

/// An error for the goals that failed and a note for the others, each with the tools' messages.
pub fn diagnostics(execution: &Execution) -> Vec<Diagnostic> {
    let mut messages = merge_goals(execution);
    messages.sort_by(|a, b| a.goals.cmp(&b.goals));

    let mut diagnostics = Vec::new();
    for same_goals in messages.chunk_by(|a, b| a.goals == b.goals) {
        let first = &same_goals[0];
        let targets = list_all(first.goals.iter().map(|&goal| &execution.plan[goal].label));
        let mut diagnostic = match &first.failure {
            Some(failure) => {
                let message = format!("the device link failed for {targets}: {failure}");
                Diagnostic::new(Severity::Error, message)
            }
            None => Diagnostic::new(Severity::Note, format!("the device link for {targets} says:")),
        };
        for message in same_goals {
            diagnostic.tool_output.extend(message.text(execution.plan));
        }
        diagnostics.push(diagnostic);
    }
    diagnostics
}

/// All that the tools of `goal` printed.
pub(super) fn as_text(execution: &Execution, goal: GoalId) -> String {
    messages_of(execution, goal).concat().to_str_lossy().into_owned()
}

pub(super) fn list_origins(origins: &[Origin]) -> String {
    list(origins.iter().map(|origin| origin.name), MAX_ORIGINS)
}

fn merge_goals(execution: &Execution) -> Vec<MergedMessage> {
    let mut merger = Merger::default();
    for (goal, _) in execution.plan.goals() {
        let failure = execution.error_of(goal).map(|error| format!("{error:#}"));
        let mut messages = messages_of(execution, goal);

        // A tool that fails in silence must be reported too.
        if messages.is_empty() && failure.is_some() {
            messages.push(Vec::new());
        }
        merger.add_goal(goal, failure, &messages);
    }
    merger.messages
}

/// The messages of `goal`'s tools, each with its continuation lines.
fn messages_of(execution: &Execution, goal: GoalId) -> Vec<Vec<u8>> {
    let plan = execution.plan;
    let mut messages = Vec::new();
    for id in plan[goal].actions.clone() {
        if let Some(outcome) = execution.outcome(id)
            && !outcome.printed.stderr.is_empty()
        {
            let action = &plan.actions()[id];
            let names = UserNames::new(plan, action);
            for lines in split_into_messages(&outcome.printed.stderr) {
                let text = names.apply_to_message(&lines);
                messages.push(if is_asked_for_colour(action) {
                    text
                } else {
                    escape::lines(&text)
                });
            }
        }
    }
    messages
}

/// A user who passes `--color-diagnostics` to a device linker wants its escape sequences.
fn is_asked_for_colour(action: &Action) -> bool {
    let Some(run) = action.tool_run() else { return false };
    run.args.iter().any(|arg| match arg {
        Arg::Text(text) => COLOUR_OPTIONS.iter().any(|option| text == option),
        _ => false,
    })
}

/// Fills in the placeholders of one action's messages.
struct UserNames<'a> {
    plan: &'a Plan,
    inputs: Vec<ArtifactId>,
    origins: Vec<Origin<'a>>,
    /// The origins that refer to each symbol, by its mangled and by its demangled name.
    users_by_symbol: OnceCell<HashMap<String, Vec<Origin<'a>>>>,
}

impl<'a> UserNames<'a> {
    fn new(plan: &'a Plan, action: &Action) -> Self {
        let origins = plan.origins(action.output);
        Self { plan, inputs: action.inputs(), origins, users_by_symbol: OnceCell::new() }
    }

    fn apply_to_message(&self, lines: &[&[u8]]) -> Vec<u8> {
        let mut text = Vec::new();
        for line in lines {
            // This is how clang's -v prints a command.
            if line.starts_with(b" \"") {
                text.extend(DEVICE_COMMAND_MARK);
            }
            let line = with_archive_first(line).unwrap_or_else(|| line.to_vec());
            let mut rest = &line[..];
            while let Some(placeholder) = Placeholder::find(rest) {
                text.extend(placeholder.before);
                rest = placeholder.after;
                let name = self.input_name(placeholder.input, &mut rest);
                let name = name.unwrap_or_else(|| self.combined_name(lines[0]));
                text.extend(escape::one_line(&name).bytes());
            }
            text.extend(rest);
            text.push(b'\n');
        }
        text
    }

    /// The user's name for the input at `position`, if it comes from one file. For an archive,
    /// the member's name is taken from the start of `rest`.
    fn input_name(&self, position: Option<usize>, rest: &mut &[u8]) -> Option<String> {
        let mut input = *self.inputs.get(position?)?;
        if let Artifact::Archive { members, .. } = &self.plan[input] {
            // The member is written "(3.o)", or by LTO "(3.o at 1234)".
            let (member_name, after) = rest.strip_prefix(b"(")?.split_once_str(")")?;
            let (number, _) = member_name.split_once_str(".")?;
            input = *members.get(number.to_str_lossy().parse::<usize>().ok()?)?;
            *rest = after;
        }

        match self.plan.origins(input)[..] {
            [origin] => Some(origin.name.into()),
            _ => None,
        }
    }

    /// A name for a file that holds code of several inputs, such as the object that LTO makes.
    /// If the message is about an undefined symbol, the inputs that refer to it are named.
    fn combined_name(&self, first_line: &[u8]) -> String {
        if let Some((start, symbol)) = first_line.split_once_str("symbol: ")
            && start.contains_str("undefined")
            && let Some(users) = self.users_of(&symbol.to_str_lossy())
        {
            return list_origins(users);
        }
        format!("<device code of {}>", list_origins(&self.origins))
    }

    fn users_of(&self, symbol: &str) -> Option<&Vec<Origin<'a>>> {
        let users = self.users_by_symbol.get_or_init(|| users_by_symbol(&self.origins));
        users.get(&without_spaces(symbol))
    }
}

/// Turns lld's "3.o:(.text) in archive FILE" into the usual "FILE(3.o):(.text)".
fn with_archive_first(line: &[u8]) -> Option<Vec<u8>> {
    let (location, archive) = line.rsplit_once_str(" in archive ")?;
    if !Placeholder::find(archive)?.before.is_empty() {
        return None;
    }
    let (before_section, section) = location.split_once_str(".o:(")?;
    let (start, number) = before_section.split_at(before_section.rfind_byte(b' ')? + 1);
    Some([start, archive, b"(", number, b".o):(", section].concat())
}

fn users_by_symbol<'a>(origins: &[Origin<'a>]) -> HashMap<String, Vec<Origin<'a>>> {
    let mut users = HashMap::<String, Vec<Origin>>::new();
    for &origin in origins {
        let Ok(Some(symbols)) = symbols::read(origin.bytes) else { continue };
        for symbol in symbols.iter().filter(|symbol| !symbol.binding.defines()) {
            let mangled = symbol.name.to_str_lossy().into_owned();
            let demangled = without_spaces(&demangle(symbol.name));
            if demangled != mangled {
                users.entry(demangled).or_default().push(origin);
            }
            users.entry(mangled).or_default().push(origin);
        }
    }
    users
}

/// Demanglers disagree about spaces.
fn without_spaces(name: &str) -> String {
    name.replace(' ', "")
}
