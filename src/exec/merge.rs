//! Merges the messages that several goals have in common, so that an error is shown once however
//! many GPUs it came from. No line is lost: only what one goal repeats of another is left out.

use crate::graph::{GoalId, Plan};
use crate::sys::escape;
use crate::sys::report::list_all;
use bstr::ByteSlice;
use std::collections::HashMap;

/// How lld starts each line that says where a symbol is referenced or defined.
const LOCATION_MARK: &[u8] = b">>>";
/// The words by which the tools mark the first line of a message.
const SEVERITIES: [&str; 3] = ["error", "fatal", "warning"];

/// One message, and the goals for which it was printed.
pub struct MergedMessage {
    summary: Vec<u8>,
    /// These differ from GPU to GPU where the summary does not.
    locations: Vec<Location>,
    /// Why the goals failed, if they did.
    pub failure: Option<String>,
    pub goals: Vec<GoalId>,
}

struct Location {
    text: Vec<u8>,
    goals: Vec<GoalId>,
}

/// Messages of different goals are merged if this is equal.
#[derive(PartialEq, Eq, Hash)]
struct MergeKey {
    summary: Vec<u8>,
    failure: Option<String>,
    /// A goal may print the same message several times, and each time is kept.
    occurrence: usize,
}

#[derive(Default)]
pub struct Merger {
    pub messages: Vec<MergedMessage>,
    index_by_key: HashMap<MergeKey, usize>,
}

impl Merger {
    /// Adds all the messages of `goal`. Each is made of whole lines.
    pub fn add_goal(&mut self, goal: GoalId, failure: Option<String>, messages: &[Vec<u8>]) {
        let mut occurrences = HashMap::<&[u8], usize>::new();
        for message in messages {
            let (summary, locations) = split_off_locations(message);
            let occurrence = occurrences.entry(summary).or_default();
            *occurrence += 1;

            let key = MergeKey {
                summary: summary.into(),
                failure: failure.clone(),
                occurrence: *occurrence,
            };
            self.message_for(key).add_goal(goal, locations);
        }
    }

    fn message_for(&mut self, key: MergeKey) -> &mut MergedMessage {
        let index = *self.index_by_key.entry(key).or_insert_with_key(|key| {
            self.messages.push(MergedMessage {
                summary: key.summary.clone(),
                locations: Vec::new(),
                failure: key.failure.clone(),
                goals: Vec::new(),
            });
            self.messages.len() - 1
        });
        &mut self.messages[index]
    }
}

impl MergedMessage {
    fn add_goal(&mut self, goal: GoalId, locations: Vec<Vec<u8>>) {
        let earlier_count = self.locations.len();
        for text in locations {
            let mut is_known = false;
            for earlier in &mut self.locations[..earlier_count] {
                if earlier.text == text {
                    is_known = true;
                    if earlier.goals.last() != Some(&goal) {
                        earlier.goals.push(goal);
                    }
                }
            }
            if !is_known {
                self.locations.push(Location { text, goals: vec![goal] });
            }
        }
        self.goals.push(goal);
    }

    /// The message's lines. A location that only some of the goals printed names those goals.
    pub fn text(&self, plan: &Plan) -> Vec<u8> {
        let mut text = self.summary.clone();
        for location in &self.locations {
            text.extend(location.text.trim_ascii_end());
            if location.goals != self.goals {
                let labels = list_all(location.goals.iter().map(|&goal| &plan[goal].label));
                text.extend(format!(" (for {})", escape::one_line(&labels)).bytes());
            }
            text.push(b'\n');
        }
        text
    }
}

/// Splits what a tool printed into messages, each a list of lines.
///
/// Only an error or a warning makes sense alone. Any other line, such as one of the statistics that
/// nvlink prints under a kernel's name, stays with the lines before it.
pub fn split_into_messages(text: &[u8]) -> Vec<Vec<&[u8]>> {
    let mut messages: Vec<Vec<&[u8]>> = Vec::new();
    let mut previous: &[u8] = b"";
    for line in text.lines().filter(|line| !line.trim_ascii().is_empty()) {
        match messages.last_mut() {
            Some(message) if !starts_a_message(line, previous) => message.push(line),
            _ => messages.push(vec![line]),
        }
        previous = line;
    }
    messages
}

fn starts_a_message(line: &[u8], previous: &[u8]) -> bool {
    if line.starts_with(LOCATION_MARK) || line[0].is_ascii_whitespace() {
        return false;
    }
    let lower_case = line.to_ascii_lowercase();
    let has_severity = SEVERITIES.iter().any(|word| lower_case.contains_str(word));
    has_severity || previous.starts_with(LOCATION_MARK)
}

/// The lines before the first location, and the lines of each location. lld gives a location a
/// second, indented line when there is debug information:
///
/// ```text
/// ld.lld: error: undefined symbol: step
/// >>> referenced by fill.hip:3
/// >>>               fill.o:(fill)
/// ```
fn split_off_locations(message: &[u8]) -> (&[u8], Vec<Vec<u8>>) {
    let mut summary_length = 0;
    let mut locations: Vec<Vec<u8>> = Vec::new();
    for line in message.lines_with_terminator() {
        let after_mark = line.strip_prefix(LOCATION_MARK);
        if after_mark.is_some_and(|rest| !rest.starts_with(b"  ")) {
            locations.push(line.into());
        } else if let Some(location) = locations.last_mut() {
            location.extend(line);
        } else {
            summary_length += line.len();
        }
    }
    (&message[..summary_length], locations)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each merged message, after the labels of its goals. The goals are called a, b, ...
    fn merge(printed: &[&str]) -> Vec<String> {
        let mut plan = Plan::default();
        let mut merger = Merger::default();
        for (label, text) in ('a'..).zip(printed) {
            let result = plan.add_file("image");
            let goal = plan.add_goal(label.into(), result);

            let mut messages = Vec::new();
            for lines in split_into_messages(text.as_bytes()) {
                messages.push([lines.join(&b'\n'), b"\n".into()].concat());
            }
            merger.add_goal(goal, None, &messages);
        }

        let mut merged = Vec::new();
        for message in &merger.messages {
            let labels = list_all(message.goals.iter().map(|&goal| &plan[goal].label));
            merged.push(format!("{labels}: {}", message.text(&plan).as_bstr()));
        }
        merged
    }

    #[test]
    fn a_message_is_kept_as_often_as_one_goal_printed_it() {
        let merged = merge(&["warning: w\n", "warning: w\nwarning: w\n"]);

        assert_eq!(merged, ["a, b: warning: w\n", "b: warning: w\n"]);
    }

    #[test]
    fn statistics_stay_under_their_headings() {
        let first = "kernel one:\n4 registers\nkernel two:\n4 registers\n";
        let second = first.replacen('4', "8", 1);

        let merged = merge(&[first, &second, first]);

        assert_eq!(merged, [format!("a, c: {first}"), format!("b: {second}")]);
    }

    #[test]
    fn the_locations_of_every_goal_are_kept_with_their_second_lines() {
        let merged = merge(&[
            "error: e\n>>> by x.h:1\n>>>    x.o\n>>> by y.o\n>>> by y.o\n",
            "error: e\n>>> by y.o\n>>> by x.h:1\n>>>    z.o\n",
        ]);

        let expected = "a, b: error: e\n\
                        >>> by x.h:1\n>>>    x.o (for a)\n\
                        >>> by y.o\n\
                        >>> by y.o\n\
                        >>> by x.h:1\n>>>    z.o (for b)\n";
        assert_eq!(merged, [expected]);
    }
}
