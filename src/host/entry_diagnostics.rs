//! Words the differences in the entry table that no further link will mend.

use super::HostLink;
use super::entries::{Owners, TableCheck};
use crate::format::entry::OffloadEntry;
use crate::format::symbols::demangle;
use crate::inputs::{Inputs, Object, ObjectId};
use crate::select::LinkerAnswer;
use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::report::list;
use crate::sys::runner::Runner;

const MAX_NAMES: usize = 3;
const MAX_OBJECTS: usize = 20;

impl HostLink<'_> {
    /// What is wrong with the output, if it stays. `answer` says which objects the linker used.
    pub fn table_diagnostics(
        &self,
        check: &TableCheck,
        answer: &LinkerAnswer,
        inputs: &Inputs,
        runner: Runner,
    ) -> Vec<Diagnostic> {
        let output = self.line.output().display();
        let mut diagnostics = self.unexpected_entries(check, inputs, runner);

        for &id in check.unsatisfied.iter().take(MAX_OBJECTS) {
            let message = format!(
                "{output} has the host code of {}, whose device code is not linked, and the link \
                 cannot be repeated; pass --wrapper-archives=all",
                inputs.objects[id]
            );
            diagnostics.push(Diagnostic::new(Severity::Error, message));
        }

        let members = inputs.lazy_device_objects();
        let is_used = |id: &ObjectId| answer.get(id).copied().unwrap_or(!members.contains(id));
        for (id, entries) in check.absent.iter().filter(|(id, _)| is_used(id)).take(MAX_OBJECTS) {
            diagnostics.push(self.discarded_entries(&inputs.objects[*id], entries));
        }

        if let Some([one, other]) = &check.folded {
            let message = format!(
                "the kernels {} and {} have one address in {output}, so a launch of one could \
                 start the other; link without identical code folding (--icf)",
                demangle(one),
                demangle(other)
            );
            diagnostics.push(Diagnostic::new(Severity::Error, message));
        }

        for (table, count) in &check.split {
            diagnostics.push(Diagnostic::strict_warning(format!(
                "{output} has {count} sections named {}, and the kernels of only one will be \
                 registered; compile all offload objects with -fPIC, or use another linker",
                table.section()
            )));
        }
        diagnostics
    }

    fn discarded_entries(&self, object: &Object, entries: &[OffloadEntry]) -> Diagnostic {
        let message = format!(
            "{object} is linked, but the entry table of {} lacks {}, which the runtime will then \
             not know; a linker script must keep all offload entries in one section, as with \
             KEEP(*({}))",
            self.line.output().display(),
            list_names(entries.iter().map(|entry| &entry.name[..])),
            entries[0].table().map_or("", |table| table.section()),
        );
        Diagnostic::new(Severity::Error, message)
    }

    fn unexpected_entries(
        &self,
        check: &TableCheck,
        inputs: &Inputs,
        runner: Runner,
    ) -> Vec<Diagnostic> {
        let output = self.line.output().display();
        let Owners { owned, unowned } = check.owners_of_unexpected(inputs);

        let mut diagnostics = Vec::new();
        for (object, names) in owned.into_iter().take(MAX_OBJECTS) {
            let names = list_names(names);
            if object.images().is_empty() {
                // The program runs, as long as it does not use them.
                diagnostics.push(Diagnostic::strict_warning(format!(
                    "{object} registers {names}, but has no device code; was it compiled with \
                     --offload-host-only?"
                )));
            } else {
                let message = format!(
                    "{output} registers {names} of {object}, whose device code is not linked, and \
                     the link cannot be repeated; pass --wrapper-archives=all"
                );
                diagnostics.push(Diagnostic::new(Severity::Error, message));
            }
        }

        if !unowned.is_empty() {
            let files = self.ask_for_owners(&unowned, inputs, runner);
            let files = if files.is_empty() { "a file".into() } else { list(files, MAX_NAMES) };
            let message = format!(
                "{output} registers {} without device code: the linker read {files}, which \
                 offlink did not find; name it on the command line by its path",
                list_names(unowned),
            );
            diagnostics.push(Diagnostic::new(Severity::Error, message));
        }
        diagnostics
    }
}

fn list_names<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> String {
    list(names.into_iter().map(demangle), MAX_NAMES)
}
