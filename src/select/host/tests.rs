//! Each test shows one rule on which the linkers agree or differ.

use super::input::{SharedLibrary, WrappedSymbol};
use super::*;
use crate::format::script::{self, ScriptCommand};
use crate::format::symbols::{Binding, Symbol};
use crate::inputs::StatementOrigin::{self, ImplicitScript, MainScript};
use crate::inputs::{InputStep, ObjectId};
use Rule::{Bfd, Gold, Lld, Mold1, Mold2};
use std::ops::Range;

const ALL: [Rule; 5] = [Bfd, Gold, Lld, Mold1, Mold2];
const NOTHING: [&str; 0] = [];

/// A link whose files are lists of symbols, in the letters of `nm`: `U f` is an undefined
/// reference and `w f` a weak one; `T f` is a function, `D f` data, `W f` a weak definition and
/// `C f` a common symbol. `H f` is a hidden undefined reference. A file that starts with `IR:`
/// holds bitcode.
#[derive(Default)]
struct TestLink {
    line: CommandLine,
    steps: Vec<InputStep>,
    files: Vec<&'static str>,
}

impl TestLink {
    fn add_files(&mut self, files: &[&'static str]) -> Range<ObjectId> {
        let first = self.files.len();
        self.files.extend(files);
        first..self.files.len()
    }

    fn step(mut self, step: InputStep) -> Self {
        self.steps.push(step);
        self
    }

    fn object(mut self, symbols: &'static str) -> Self {
        let id = self.add_files(&[symbols]).start;
        self.step(InputStep::Object(id))
    }

    fn archive(mut self, members: &[&'static str]) -> Self {
        let members = self.add_files(members);
        self.step(InputStep::Lazy(members))
    }

    fn shared(mut self, symbols: &'static str) -> Self {
        let id = self.add_files(&[symbols]).start;
        self.step(InputStep::Shared { id, as_needed: false })
    }

    fn shared_as_needed(mut self, symbols: &'static str) -> Self {
        let id = self.add_files(&[symbols]).start;
        self.step(InputStep::Shared { id, as_needed: true })
    }

    fn script(mut self, origin: StatementOrigin, text: &str) -> Self {
        for command in script::parse(text.as_bytes()).unwrap() {
            let ScriptCommand::Symbol(statement) = command else { panic!("{command:?}") };
            self.steps.push(InputStep::Symbol(statement, origin));
        }
        self
    }

    fn resolve(&self, rule: Option<Rule>) -> Extracted {
        let libraries = (0..self.files.len())
            .map(|id| (id, SharedLibrary { name: b"lib.so", needed: Vec::new() }));
        let input = ResolverInput {
            line: &self.line,
            steps: &self.steps,
            symbols: self.files.iter().map(|file| file.split(", ").map(symbol).collect()).collect(),
            is_ir: self.files.iter().map(|file| file.starts_with("IR: ")).collect(),
            shared_libraries: libraries.collect(),
            wrapped: self
                .line
                .symbols
                .wrapped
                .iter()
                .map(|name| WrappedSymbol::new(name))
                .collect(),
        };
        resolve_as(&input, rule)
    }

    /// Checks that each of these linkers extracts exactly the `expected` members.
    #[track_caller]
    fn check<const N: usize>(&self, rules: &[Rule], expected: [&str; N]) {
        for &rule in rules {
            let reasons = self.resolve(Some(rule));
            let ids = (0..self.files.len()).filter(|&id| reasons[id].is_some());
            let extracted: Vec<_> = ids.map(|id| self.files[id]).collect();
            assert_eq!(extracted, expected, "{rule:?}");
        }
    }
}

fn link() -> TestLink {
    TestLink::default()
}

fn symbol(text: &str) -> Symbol<'_> {
    let (letter, name) = text.trim_start_matches("IR: ").split_once(' ').unwrap();
    let binding = match letter {
        "U" | "H" => Binding::Undefined,
        "w" => Binding::WeakUndefined,
        "T" | "D" => Binding::Defined,
        "W" => Binding::Weak,
        "C" => Binding::Common,
        _ => panic!("no such letter in {text}"),
    };
    Symbol { name: name.as_bytes(), binding, is_function: letter == "T", is_hidden: letter == "H" }
}

#[test]
fn a_member_brings_in_those_that_it_needs_and_each_has_its_reason() {
    let link = link().object("U f").archive(&["T g", "T unused", "T f, U g"]);
    link.check(&ALL, ["T g", "T f, U g"]);

    for rule in ALL {
        let reasons = link.resolve(Some(rule));
        assert_eq!(reasons[3], Some(Reason::Host { symbol: b"f".into(), by: Some(0) }));
        assert_eq!(reasons[1], Some(Reason::Host { symbol: b"g".into(), by: Some(3) }));
    }
}

#[test]
fn a_weak_reference_or_a_weak_definition_extracts_nothing() {
    link().object("w f, W g").object("U g").archive(&["T f", "T g"]).check(&ALL, NOTHING);
}

#[test]
fn only_the_gnu_linkers_forget_an_archive_once_it_is_passed() {
    let link = link().archive(&["T f"]).object("U f");
    link.check(&[Bfd, Gold], NOTHING);
    link.check(&[Lld, Mold1, Mold2], ["T f"]);
}

#[test]
fn a_group_is_searched_again_even_if_it_is_never_closed() {
    let open = link().object("U f").step(InputStep::StartGroup);
    let open = open.archive(&["T g"]).archive(&["T f, U g"]);
    open.check(&ALL, ["T g", "T f, U g"]);
    open.step(InputStep::EndGroup).object("T main").check(&ALL, ["T g", "T f, U g"]);
}

#[test]
fn the_gnu_linkers_go_on_through_the_index_before_they_start_over() {
    let link = link().object("U f").archive(&["T g, T early", "T f, U g", "T g, T late"]);
    link.check(&[Bfd, Gold], ["T f, U g", "T g, T late"]);
    link.check(&[Lld, Mold1, Mold2], ["T g, T early", "T f, U g"]);
}

#[test]
fn only_mold_prefers_a_later_object_to_an_earlier_member() {
    let link = link().object("U f").archive(&["T f"]).object("T f");
    link.check(&[Bfd, Gold, Lld], ["T f"]);
    link.check(&[Mold1, Mold2], NOTHING);
}

#[test]
fn the_linkers_differ_on_what_replaces_a_common_symbol() {
    let mut link = link().object("C data, C code").archive(&["D data", "T code"]);
    link.check(&[Bfd], ["D data"]);
    link.check(&[Gold, Lld], NOTHING);
    link.check(&[Mold1, Mold2], ["D data", "T code"]);

    link.line.symbols.fortran_common = true;
    link.check(&[Lld], ["D data", "T code"]);
}

#[test]
fn an_earlier_shared_library_satisfies_all_but_hidden_references() {
    let link = link().object("U f, H g").shared("T f, T g").archive(&["T f", "T g"]);
    link.check(&ALL, ["T g"]);
}

#[test]
fn only_gnu_ld_forgets_a_library_that_is_not_needed_yet() {
    let link = link().shared_as_needed("T f").object("U f").archive(&["T f"]);
    link.check(&[Bfd], ["T f"]);
    link.check(&[Gold, Lld, Mold1, Mold2], NOTHING);
}

#[test]
fn only_mold_1_follows_a_shared_librarys_weak_reference() {
    let link = link().shared("U f, w g").archive(&["T f", "T g"]);
    link.check(&[Bfd, Gold, Lld, Mold2], ["T f"]);
    link.check(&[Mold1], ["T f", "T g"]);
}

#[test]
fn mold_follows_the_references_of_a_library_only_if_it_is_needed() {
    let link = link().object("w h").shared_as_needed("U f").shared_as_needed("T h, U g");
    let link = link.archive(&["T f", "T g"]);
    link.check(&[Mold1], NOTHING);
    link.check(&[Mold2], ["T g"]);
}

#[test]
fn only_lld_extracts_the_original_of_a_wrapped_symbol() {
    let mut link = link().object("U f").archive(&["T f", "T __wrap_f"]);
    link.line.symbols.wrapped.push(b"f".into());
    link.check(&[Bfd, Gold, Mold1, Mold2], ["T __wrap_f"]);
    link.check(&[Lld], ["T f", "T __wrap_f"]);
}

#[test]
fn only_the_gnu_linkers_mind_where_a_script_refers_to_a_symbol() {
    let text = "EXTERN(f) alias = g + 1;";
    let implicit = link().archive(&["T f", "T g"]).script(ImplicitScript, text);
    implicit.check(&[Bfd, Gold], NOTHING);
    implicit.check(&[Lld], ["T f", "T g"]);

    let main = link().archive(&["T f", "T g"]).script(MainScript, text);
    main.check(&[Bfd], ["T f"]);
    main.check(&[Gold, Lld], ["T f", "T g"]);
}

#[test]
fn only_gold_follows_a_provide_that_nothing_needs() {
    let text = "PROVIDE(used = f) PROVIDE_HIDDEN(unused = (g + 1));";
    let link = link().object("U used").script(ImplicitScript, text).archive(&["T f", "T g"]);
    link.check(&[Bfd, Lld], ["T f"]);
    link.check(&[Gold], ["T f", "T g"]);
}

#[test]
fn a_test_a_section_or_a_message_in_a_script_is_no_reference() {
    let text = r#"a = 1+DEFINED(f) ? SIZEOF(g) : DEFINED(h) ? h : 0; ASSERT(i == 0, "bad f")"#;
    let link = link().script(MainScript, text).archive(&["T f", "T g", "T h", "T i"]);
    link.check(&[Bfd], ["T i"]);
    link.check(&[Gold, Lld], ["T h", "T i"]);
}

#[test]
fn only_lld_extracts_the_entry_point_of_any_script() {
    let implicit = link().script(ImplicitScript, "ENTRY(go)").archive(&["T go"]);
    implicit.check(&[Bfd, Gold], NOTHING);
    implicit.check(&[Lld], ["T go"]);

    let mut main = link().archive(&["T go"]).script(MainScript, "ENTRY(go)");
    main.check(&[Bfd, Gold, Lld], ["T go"]);
    main.line.shared = true;
    main.check(&[Bfd], NOTHING);
}

#[test]
fn the_command_line_asks_for_the_entry_point_and_other_symbols() {
    let mut link = link().archive(&["T _start", "T go", "T f", "T test_one"]);
    link.check(&ALL, ["T _start"]);

    link.line.relocatable = true;
    link.check(&[Bfd, Lld], NOTHING);

    link.line.symbols.entry = Some(b"go".into());
    link.line.symbols.undefined.push(b"f".into());
    link.check(&ALL, ["T go", "T f"]);

    link.line.symbols.undefined_patterns.push(b"test_*".into());
    link.check(&[Lld, Mold2], ["T go", "T f", "T test_one"]);
}

#[test]
fn after_lto_gnu_ld_searches_again_from_the_first_bitcode_on() {
    let link = link().archive(&["T early"]).object("IR: U f").archive(&["T g", "IR: T h"]);
    let link = link.archive(&["T f, U early, U g, U h"]);
    link.check(&[Bfd], ["T g", "T f, U early, U g, U h"]);
    link.check(&[Gold], ["T f, U early, U g, U h"]);
}

#[test]
fn with_lto_a_member_is_kept_for_a_libcall_that_nothing_else_serves() {
    let members = ["T __divti3, U f", "T f", "T memcpy", "T unused"];
    link()
        .object("IR: T main")
        .shared("T memcpy")
        .archive(&members)
        .check(&ALL, ["T __divti3, U f", "T f"]);
    link().object("T main").archive(&["IR: T unused"]).archive(&members).check(&ALL, NOTHING);
}

#[test]
fn an_unknown_linker_gets_what_either_gnu_ld_or_lld_extracts() {
    let link = link().archive(&["T f"]).object("U f").archive(&["T f", "T unused"]);
    let is_extracted: Vec<_> = link.resolve(None).iter().map(Option::is_some).collect();
    assert_eq!(is_extracted, [true, false, true, false]);
}
