//! What one attempt at a link assumes, and how the second attempt follows from the first.

use super::transcript::Transcript;
use crate::format::symbols::demangle;
use crate::host::{HostLink, TableCheck};
use crate::inputs::{Inputs, ObjectId};
use crate::select::{self, LinkerAnswer, LiveObjects, Reason};
use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::report::list;
use crate::sys::runner::Runner;
use anyhow::Result;

const MAX_MEMBERS_NAMED: usize = 5;

pub struct Attempt {
    pub live_objects: LiveObjects,
    /// The linker is told not to fold identical functions.
    pub forbids_folding: bool,
    /// Why the first attempt did not stand, if this is the second.
    pub why_repeated: Option<String>,
    /// What the linker said of the objects, once it has been asked.
    pub answer: Option<LinkerAnswer>,
    pub transcript: Transcript,
}

/// How far an attempt came.
pub enum Ending {
    /// The device code is at fault, perhaps that of a member that the host would not have taken.
    DeviceFailure(anyhow::Error),
    HostFailure(anyhow::Error),
    Linked(TableCheck),
    /// There is no output of a host linker to check.
    Done,
}

impl Ending {
    /// The check of the output, if there is one to check.
    pub fn into_result(self) -> Result<Option<TableCheck>> {
        match self {
            Self::DeviceFailure(error) | Self::HostFailure(error) => Err(error),
            Self::Linked(check) => Ok(Some(check)),
            Self::Done => Ok(None),
        }
    }
}

impl Attempt {
    pub fn new(live_objects: LiveObjects, transcript: Transcript) -> Self {
        Self { live_objects, forbids_folding: false, why_repeated: None, answer: None, transcript }
    }

    /// Replaces the prediction by the linker's answer, before anything is linked.
    pub fn ask_first(&mut self, host: &HostLink, inputs: &Inputs, runner: Runner) {
        let answer = host.ask_for_members(inputs, runner);
        self.live_objects = select::correct(&self.live_objects, inputs, &answer, None);
        self.answer = Some(answer);
    }

    /// The attempt that must follow this one, if its `ending` shows a fault that one can mend.
    pub fn review(
        &mut self,
        ending: &Ending,
        host: &HostLink,
        inputs: &Inputs,
        runner: Runner,
        is_strict: bool,
    ) -> Option<Self> {
        let unsatisfied = self.unsatisfied_members(ending, inputs);
        let check = match ending {
            Ending::Linked(check) => Some(check),
            Ending::DeviceFailure(_) if self.transcript.is_held() => None,
            Ending::HostFailure(_) if !unsatisfied.is_empty() => None,
            _ => return None,
        };

        let mut live_objects = self.true_live_objects(check, host, inputs, runner);
        for id in unsatisfied {
            live_objects.insert(id, Reason::Extracted);
        }
        let folded = check.and_then(|check| check.folded.as_ref());

        let mut reasons = describe_changes(&self.live_objects, &live_objects, inputs);
        let mut transcript = Transcript::direct(is_strict);
        if let Some([one, other]) = folded {
            let (one, other) = (demangle(one), demangle(other));
            let reason = format!("code folding gave the kernels {one} and {other} one address");

            // The user asked for the folding, and so must hear that there is none.
            let message = format!("{reason}, so {} is used", host.no_folding_option());
            transcript.diagnostic(Diagnostic::new(Severity::Note, message));
            reasons.push(reason);
        }

        if reasons.is_empty() || !host.can_run_again(inputs) {
            return None;
        }
        Some(Self {
            live_objects,
            forbids_folding: folded.is_some(),
            why_repeated: Some(reasons.join("; ")),
            answer: self.answer.take(),
            transcript,
        })
    }

    /// The members that the linker has extracted although no registration defines their symbols.
    /// The output shows those as undefined, or else the linker has complained of them.
    fn unsatisfied_members(&self, ending: &Ending, inputs: &Inputs) -> Vec<ObjectId> {
        match ending {
            Ending::Linked(check) => check.unsatisfied.clone(),
            Ending::HostFailure(_) => {
                let is_reported = |name: &[u8]| self.transcript.has_in_standard_error(name);
                select::left_out_members_expecting(inputs, &self.live_objects, is_reported)
            }
            Ending::DeviceFailure(_) | Ending::Done => Vec::new(),
        }
    }

    /// Asks the linker only if `check` gives a reason to, or if there is no output to check.
    fn true_live_objects(
        &mut self,
        check: Option<&TableCheck>,
        host: &HostLink,
        inputs: &Inputs,
        runner: Runner,
    ) -> LiveObjects {
        let has_members = !inputs.lazy_device_objects().is_empty();
        let needs_answer = match check {
            Some(check) => !check.absent.is_empty() || (has_members && check.doubts_members()),
            None => has_members,
        };
        if !needs_answer {
            return self.live_objects.clone();
        }

        // After a failure, only the members that the linker names are worth another attempt.
        let registered = match check {
            Some(check) if check.is_blind => None,
            Some(check) => Some(&check.registered[..]),
            None => Some(&[][..]),
        };
        let answer = self.answer.get_or_insert_with(|| host.ask_for_members(inputs, runner));
        select::correct(&self.live_objects, inputs, answer, registered)
    }
}

fn describe_changes(before: &LiveObjects, after: &LiveObjects, inputs: &Inputs) -> Vec<String> {
    let only_in = |one: &LiveObjects, other: &LiveObjects| {
        let ids = one.keys().filter(|id| !other.contains_key(id));
        list(ids.map(|&id| &inputs.objects[id]), MAX_MEMBERS_NAMED)
    };

    let mut changes = Vec::new();
    let added = only_in(after, before);
    if !added.is_empty() {
        changes.push(format!("the prediction missed {added}"));
    }
    let removed = only_in(before, after);
    if !removed.is_empty() {
        changes.push(format!("the host linker did not extract {removed}"));
    }
    changes
}
