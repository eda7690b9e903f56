//! Asks the host linker which objects it uses, by a trial link whose output is thrown away.
//!
//! ELF linkers are asked with `--trace-symbol`. Of their reports, only that one names bitcode
//! members, and leaves out unused ones, in GNU ld, gold, lld and mold alike. Windows linkers are
//! asked with `/verbose`.

use super::{HostLink, TableCheck};
use crate::args::Syntax;
use crate::format::entry;
use crate::format::symbols::Binding;
use crate::inputs::{InputStep, Inputs, Object, ObjectId};
use crate::select::LinkerAnswer;
use crate::sys::runner::Runner;
use crate::sys::{joined, path_from};
use bstr::{BString, ByteSlice};
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

impl HostLink<'_> {
    /// Which of the objects with device code the linker uses. The answer is empty if the trial
    /// link fails, or if the linker says nothing that we understand.
    pub fn ask_for_members(&self, inputs: &Inputs, runner: Runner) -> LinkerAnswer {
        let answer = match self.line.syntax {
            Syntax::Gnu => self.ask_by_symbols(inputs, runner),
            Syntax::Coff => self.ask_by_log(inputs, runner),
        };
        answer.unwrap_or_default()
    }

    /// The linker's names for the objects that have the entries for `names`.
    pub(super) fn ask_for_owners(
        &self,
        names: &[&[u8]],
        inputs: &Inputs,
        runner: Runner,
    ) -> BTreeSet<BString> {
        if names.is_empty() || self.line.syntax == Syntax::Coff {
            return BTreeSet::new();
        }

        let symbols: Vec<_> = names.iter().map(|name| entry::symbol_for(name)).collect();
        let options = trace_options(symbols.iter().map(Vec::as_slice));
        let report = self.run_trial(options, inputs, runner).unwrap_or_default();
        report.lines().filter_map(Definition::parse).map(|found| found.file.into()).collect()
    }

    /// The files that gave the output entries, and that are not among `inputs`. An option such as
    /// lld's `--remap-inputs` can lead the linker to them.
    pub fn ask_for_unnamed_files(
        &self,
        check: &TableCheck,
        inputs: &Inputs,
        runner: Runner,
    ) -> Vec<PathBuf> {
        let unowned = check.owners_of_unexpected(inputs).unowned;

        let mut files = BTreeSet::new();
        for owner in self.ask_for_owners(&unowned, inputs, runner) {
            // A name may have brackets of its own, so each is tried as the one before a member.
            let ends = owner.find_iter("(").chain([owner.len()]);
            let mut paths = ends.map(|end| path_from(&owner[..end]));
            files.extend(paths.find(|path| path.is_file()).map(Path::to_owned));
        }
        files.into_iter().collect()
    }

    fn ask_by_symbols(&self, inputs: &Inputs, runner: Runner) -> Option<LinkerAnswer> {
        let mut answer = LinkerAnswer::new();
        let mut definers: HashMap<&[u8], Vec<ObjectId>> = HashMap::default();
        for id in objects_to_trace(inputs) {
            for symbol in witnesses(&inputs.objects[id]) {
                definers.entry(symbol).or_default().push(id);
                answer.insert(id, false);
            }
        }

        let mut symbols: Vec<&[u8]> = definers.keys().copied().collect();
        symbols.sort_unstable();
        let report = self.run_trial(trace_options(symbols), inputs, runner)?;

        for definition in report.lines().filter_map(Definition::parse) {
            for &id in definers.get(definition.symbol).into_iter().flatten() {
                if may_name(definition.file, &inputs.objects[id]) {
                    answer.insert(id, true);
                }
            }
        }
        answer.values().any(|&is_used| is_used).then_some(answer)
    }

    /// `link.exe` and `lld-link` both write `Loaded k.lib(k.obj)`.
    fn ask_by_log(&self, inputs: &Inputs, runner: Runner) -> Option<LinkerAnswer> {
        let report = self.run_trial(vec!["-verbose".into()], inputs, runner)?;
        if report.is_empty() {
            return None;
        }

        let mut loaded = Vec::new();
        for line in report.lines() {
            if let Some((_, rest)) = line.split_once_str("Loaded ") {
                loaded.push(rest.split_once_str(" for ").map_or(rest, |(file, _)| file));
            }
        }

        let mut answer = LinkerAnswer::new();
        for id in inputs.lazy_device_objects() {
            let object = &inputs.objects[id];
            if object.member.is_some() {
                answer.insert(id, loaded.iter().any(|file| may_name(file, object)));
            }
        }
        Some(answer)
    }

    /// What the linker printed, if it succeeded.
    fn run_trial(
        &self,
        options: Vec<OsString>,
        inputs: &Inputs,
        runner: Runner,
    ) -> Option<Vec<u8>> {
        if self.reads_a_pipe() {
            return None;
        }

        let mut command = self.trial_command(inputs, runner.scratch).ok()?;
        command.args(options);
        command.is_untranslated = true;

        let output = runner.capture(&command, Stdio::null()).ok()??;
        output.status.success().then(|| [output.stdout, output.stderr].concat())
    }
}

/// The objects with device code, and one named object. The linker is sure to use that one, so its
/// line tells a linker that took no member from one that ignores the question.
fn objects_to_trace(inputs: &Inputs) -> Vec<ObjectId> {
    let all = 0..inputs.objects.len();
    let mut ids: Vec<ObjectId> = all.filter(|&id| inputs.objects[id].device.is_some()).collect();

    for step in &inputs.steps {
        if let InputStep::Object(id) = *step
            && !witnesses(&inputs.objects[id]).is_empty()
        {
            ids.push(id);
            break;
        }
    }
    ids
}

/// Symbols of which the linker will report at least one, if it uses `object`. A weak definition
/// goes unreported when another has won, so one strong definition is worth all weak ones.
fn witnesses(object: &Object) -> Vec<&[u8]> {
    let mut symbols = object.symbols().unwrap_or_default();
    // A linker reports `name@VERSION` under another spelling.
    symbols.retain(|symbol| symbol.binding.defines() && !symbol.name.contains(&b'@'));

    match symbols.iter().find(|symbol| symbol.binding == Binding::Defined) {
        Some(strong) => vec![strong.name],
        None => symbols.iter().map(|symbol| symbol.name).collect(),
    }
}

fn trace_options<'a>(symbols: impl IntoIterator<Item = &'a [u8]>) -> Vec<OsString> {
    let mut options = vec![OsString::from("--no-demangle")];
    for symbol in symbols {
        options.push(joined("--trace-symbol=", OsStr::from_bytes(symbol)));
    }
    options
}

/// A line such as `ld: libk.a(k.o): definition of k`.
#[derive(Debug, PartialEq, Eq)]
struct Definition<'a> {
    file: &'a [u8],
    symbol: &'a [u8],
}

impl<'a> Definition<'a> {
    /// lld also reports a "lazy definition" and a "shared definition", which are of no use.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (before, symbol) = line
            .split_once_str(": definition of ")
            .or_else(|| line.split_once_str(": common definition of "))?;

        let file = before.rsplit_once_str(": ").map_or(before, |(_program, file)| file);
        let file = file.strip_suffix(b" (symbol from plugin)").unwrap_or(file);
        Some(Self { file, symbol })
    }
}

/// Whether a linker could mean `object` by `text`. Each linker spells directories in its own way,
/// so they are ignored. For bitcode, GNU ld names only the member and gold only the archive.
fn may_name(text: &[u8], object: &Object) -> bool {
    let file = base_name(&object.file);
    let Some(member) = &object.member else { return text.ends_with(file) };
    let member = base_name(path_from(member));

    match text.strip_suffix(b")") {
        Some(text) => text.ends_with(member) && text.contains_str([file, b"("].concat()),
        None => text.ends_with(member) || text.ends_with(file),
    }
}

/// A Windows library may have backslashes in its members' names.
fn base_name(path: &Path) -> &[u8] {
    let mut parts = path.as_os_str().as_bytes().rsplit(|byte| b"/\\".contains(byte));
    parts.next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Definition;

    #[test]
    fn each_linkers_line_gives_the_file() {
        let lines = [
            ("/usr/bin/ld.bfd: ./libk.a(k.o): definition of k", "./libk.a(k.o)"),
            ("/usr/bin/ld.bfd: k.o (symbol from plugin): definition of k", "k.o"),
            ("./libk.a(k.o): common definition of k", "./libk.a(k.o)"),
            ("trace-symbol: libk.a(k.o): definition of k", "libk.a(k.o)"),
        ];
        for (line, file) in lines {
            let expected = Definition { file: file.as_bytes(), symbol: b"k" };
            assert_eq!(Definition::parse(line.as_bytes()), Some(expected));
        }
    }

    #[test]
    fn a_member_that_is_only_on_offer_is_not_used() {
        assert_eq!(Definition::parse(b"./libk.a(k.o): lazy definition of k"), None);
        assert_eq!(Definition::parse(b"main.o: reference to k"), None);
    }
}
