//! Words the differences in the entry table that no further link will mend.

use super::HostLink;
use super::entries::{Name, TableCheck};
use crate::format::entry::{self, OffloadEntry};
use crate::format::symbols::demangle;
use crate::inputs::{Inputs, Object, ObjectId};
use crate::select::LinkerAnswer;
use crate::sys::diagnostic::{Diagnostic, Severity};
use crate::sys::report::list;
use crate::sys::runner::Runner;
use foldhash::HashSet;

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
        let mut diagnostics = self.unexpected_entries(&check.unexpected, inputs, runner);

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
        names: &[Name],
        inputs: &Inputs,
        runner: Runner,
    ) -> Vec<Diagnostic> {
        let output = self.line.output().display();
        let mut unowned: HashSet<&[u8]> = names.iter().map(Box::as_ref).collect();

        let mut diagnostics = Vec::new();
        for object in &inputs.objects {
            if unowned.is_empty() {
                break;
            }
            let mut own = entry_names(object);
            own.retain(|name| unowned.remove(name));
            if own.is_empty() {
                continue;
            }

            let own = list_names(own);
            if object.images().is_empty() {
                // The program runs, as long as it does not use them.
                diagnostics.push(Diagnostic::strict_warning(format!(
                    "{object} registers {own}, but has no device code; was it compiled with \
                     --offload-host-only?"
                )));
            } else {
                let message = format!(
                    "{output} registers {own} of {object}, whose device code is not linked, and \
                     the link cannot be repeated; pass --wrapper-archives=all"
                );
                diagnostics.push(Diagnostic::new(Severity::Error, message));
            }
        }
        diagnostics.truncate(MAX_OBJECTS);

        let unowned = names.iter().map(Box::as_ref).filter(|name| unowned.contains(name));
        diagnostics.extend(self.foreign_entries(&unowned.collect::<Vec<_>>(), inputs, runner));
        diagnostics
    }

    /// The linker read a file that the command line does not lead us to.
    fn foreign_entries(
        &self,
        names: &[&[u8]],
        inputs: &Inputs,
        runner: Runner,
    ) -> Option<Diagnostic> {
        let symbol = entry::symbol_for(names.first()?);
        let file = self.ask_for_definer(&symbol, inputs, runner).unwrap_or("a file".into());
        let message = format!(
            "{} registers {} without device code: the linker read {file}, which offlink did not \
             find; name that file on the command line by its path",
            self.line.output().display(),
            list_names(names.iter().copied()),
        );
        Some(Diagnostic::new(Severity::Error, message))
    }
}

/// The scan passes over an object without images, so only its symbols show its entries.
fn entry_names(object: &Object) -> Vec<&[u8]> {
    if object.device.is_some() {
        return object.entries().iter().map(|entry| &entry.name[..]).collect();
    }
    let symbols = object.symbols().unwrap_or_default();
    symbols.iter().filter_map(|symbol| entry::name_in_symbol(symbol.name)).collect()
}

fn list_names<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> String {
    list(names.into_iter().map(demangle), MAX_NAMES)
}
