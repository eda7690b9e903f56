//! On random objects, archives and options, offlink selects the device code of exactly those
//! archive members that GNU ld, gold, lld and mold extract. `may_select_more` lists the exceptions.

mod common;

use bstr::ByteSlice;
use common::{OFFLINK, Workspace, find_tool, has_tools, seeded};
use object::write::{Object, SectionId, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, elf};
use object::{SymbolFlags, SymbolKind, SymbolScope};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

const LINKERS: [&str; 4] = ["ld.bfd", "ld.lld", "ld.gold", "ld.mold"];

const PLAIN_NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const ALL_NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "__wrap_a", "__real_a"];

const DEFINE_B: &str = "--defsym=b=1";

const SHT_LLVM_OFFLOADING: elf::SectionType = elf::SectionType(0x6fff_4c0b);

/// How a file defines a symbol, or refers to it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Data,
    Function,
    Weak,
    Common,
    Undefined,
    WeakUndefined,
}

/// A role that is listed more often is drawn more often.
const WEIGHTED_ROLES: [Role; 9] = [
    Role::Data,
    Role::Function,
    Role::Function,
    Role::Weak,
    Role::Common,
    Role::Undefined,
    Role::Undefined,
    Role::Undefined,
    Role::WeakUndefined,
];

/// The symbol table of one file.
type Symbols = BTreeMap<&'static str, Role>;

/// One part of a linker's command line.
#[derive(Clone, Debug)]
enum Input {
    Object(Symbols),
    Shared { symbols: Symbols, as_needed: bool },
    Archive { members: Vec<Symbols>, whole: bool },
    Group { archives: Vec<Vec<Symbols>> },
    FirstArchiveAgain,
    Option(String),
}

prop_compose! {
    fn any_symbols()(
        mut symbols in btree_map(select(&ALL_NAMES), select(&WEIGHTED_ROLES), 1..4),
    ) -> Symbols {
        // No program defines this name, and what a linker makes of a definition is an accident.
        symbols.retain(|name, role| *name != "__real_a" || *role == Role::Undefined);
        symbols
    }
}

fn any_members() -> impl Strategy<Value = Vec<Symbols>> {
    vec(any_symbols(), 1..4)
}

prop_compose! {
    fn any_shared_library()(symbols in any_symbols(), as_needed: bool) -> Input {
        Input::Shared { symbols, as_needed }
    }
}

prop_compose! {
    fn any_archive()(members in any_members(), whole in prop::bool::weighted(0.1)) -> Input {
        Input::Archive { members, whole }
    }
}

prop_compose! {
    fn any_option_that_refers_to_a_symbol()(
        option in select(&["--undefined=", "--entry=", "--defsym=z="]),
        name in select(&PLAIN_NAMES),
    ) -> Input {
        Input::Option(format!("{option}{name}"))
    }
}

fn any_input() -> impl Strategy<Value = Input> {
    prop_oneof![
        4 => any_symbols().prop_map(Input::Object),
        2 => any_shared_library(),
        6 => any_archive(),
        2 => vec(any_members(), 2..4).prop_map(|archives| Input::Group { archives }),
        1 => Just(Input::FirstArchiveAgain),
        2 => any_option_that_refers_to_a_symbol(),
        1 => select(&["--wrap=a", DEFINE_B]).prop_map(|option| Input::Option(option.into())),
    ]
}

prop_compose! {
    fn any_command_line()(main in any_symbols(), mut inputs in vec(any_input(), 2..7)) -> Vec<Input> {
        inputs.insert(0, Input::Object(main));
        inputs
    }
}

/// The text by which a linker's output shows that it holds the object `name`.
fn marker(name: &str) -> String {
    format!("<{name}>")
}

fn make_symbol(name: &str, role: Role, data: SectionId) -> Symbol {
    let kind = match role {
        Role::Data | Role::Weak | Role::Common => SymbolKind::Data,
        Role::Function => SymbolKind::Text,
        Role::Undefined | Role::WeakUndefined => SymbolKind::Unknown,
    };
    let section = match role {
        Role::Data | Role::Function | Role::Weak => SymbolSection::Section(data),
        Role::Common => SymbolSection::Common,
        Role::Undefined | Role::WeakUndefined => SymbolSection::Undefined,
    };

    Symbol {
        name: name.as_bytes().into(),
        // The value of a common symbol is its alignment.
        value: if role == Role::Common { 4 } else { 0 },
        size: if section == SymbolSection::Undefined { 0 } else { 4 },
        kind,
        scope: SymbolScope::Dynamic,
        weak: matches!(role, Role::Weak | Role::WeakUndefined),
        section,
        flags: SymbolFlags::None,
    }
}

fn make_object(name: &str, symbols: &Symbols, offload_binary: Option<&[u8]>) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);

    let data = file.section_id(StandardSection::Data);
    file.append_section_data(data, marker(name).as_bytes(), 8);

    if let Some(offload_binary) = offload_binary {
        let section = file.add_section(Vec::new(), b".llvm.offloading".into(), SectionKind::Other);
        file.section_mut(section).flags =
            SectionFlags::Elf { sh_type: SHT_LLVM_OFFLOADING, sh_flags: elf::SHF_EXCLUDE };
        file.append_section_data(section, offload_binary, 8);
    }

    for (name, role) in symbols {
        file.add_symbol(make_symbol(name, *role, data));
    }
    file.write().unwrap()
}

/// The device code that every archive member holds.
fn make_offload_binary() -> Vec<u8> {
    let work = Workspace::new();
    work.write("image.o", make_object("", &Symbols::new(), None));

    let image = "--image=file=image.o,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip";
    work.run(OFFLINK, ["pack", "-o", "packed", image]);
    work.read("packed")
}

/// The files and the arguments of one random link.
struct Link<'a> {
    work: Workspace,
    offload_binary: &'a [u8],
    file_count: usize,
    archives: Vec<String>,
    members: Vec<String>,
    args: Vec<String>,
}

impl<'a> Link<'a> {
    fn new(inputs: &[Input], offload_binary: &'a [u8]) -> Self {
        let mut link = Self {
            work: Workspace::new(),
            offload_binary,
            file_count: 0,
            archives: Vec::new(),
            members: Vec::new(),
            args: Vec::new(),
        };

        for input in inputs {
            link.add_input(input);
        }
        link.add_args(&["-shared", "--allow-multiple-definition", "-o", "out"]);
        link
    }

    fn add_args(&mut self, args: &[&str]) {
        self.args.extend(args.iter().map(ToString::to_string));
    }

    fn add_input(&mut self, input: &Input) {
        match input {
            Input::Object(symbols) => {
                let object = self.write_object(symbols, None);
                self.add_args(&[&object]);
            }
            Input::Shared { symbols, as_needed } => {
                let library = self.write_shared_library(symbols);
                if *as_needed {
                    self.add_args(&["--as-needed", &library, "--no-as-needed"]);
                } else {
                    self.add_args(&[&library]);
                }
            }
            Input::Archive { members, whole } => {
                let archive = self.write_archive(members);
                if *whole {
                    self.add_args(&["--whole-archive", &archive, "--no-whole-archive"]);
                } else {
                    self.add_args(&[&archive]);
                }
            }
            Input::Group { archives } => {
                self.add_args(&["--start-group"]);
                for members in archives {
                    let archive = self.write_archive(members);
                    self.add_args(&[&archive]);
                }
                self.add_args(&["--end-group"]);
            }
            Input::FirstArchiveAgain => {
                if let Some(archive) = self.archives.first() {
                    self.args.push(archive.clone());
                }
            }
            Input::Option(option) => self.add_args(&[option]),
        }
    }

    fn next_file_name(&mut self, extension: &str) -> String {
        self.file_count += 1;
        format!("{}.{extension}", self.file_count)
    }

    fn write_object(&mut self, symbols: &Symbols, offload_binary: Option<&[u8]>) -> String {
        let name = self.next_file_name("o");
        self.work.write(&name, make_object(&name, symbols, offload_binary));
        name
    }

    fn write_shared_library(&mut self, symbols: &Symbols) -> String {
        let object = self.write_object(symbols, None);
        let name = self.next_file_name("so");
        self.work.run("ld.bfd", ["-shared", &object, "-o", &name]);
        name
    }

    fn write_archive(&mut self, members: &[Symbols]) -> String {
        let mut objects = Vec::new();
        for symbols in members {
            objects.push(self.write_object(symbols, Some(self.offload_binary)));
        }

        let name = self.next_file_name("a");
        let mut args = vec!["rcs", &name];
        args.extend(objects.iter().map(String::as_str));
        self.work.run("ar", args);

        self.members.extend(objects);
        self.archives.push(name.clone());
        name
    }

    /// The members that `linker` extracts. It may refuse the link, for instance for a `--defsym`
    /// of a symbol that nothing defines.
    fn extracted_by(&self, linker: &str) -> Option<BTreeSet<String>> {
        if self.work.try_run(linker, &self.args).is_err() {
            return None;
        }

        let output = self.work.read("out");
        let extracted = self.members.iter().filter(|member| output.contains_str(marker(member)));
        Some(extracted.cloned().collect())
    }

    /// The members whose device code offlink selects when `linker` is the host linker.
    fn selected_for(&self, linker: &str) -> BTreeSet<String> {
        let linker_path = format!("--linker-path={}", find_tool(linker).unwrap().display());
        let mut args = vec!["explain", "--json", "--", &linker_path];
        args.extend(self.args.iter().map(String::as_str));

        let json = self.work.run(OFFLINK, args);
        let explanation: serde_json::Value = serde_json::from_slice(&json).unwrap();

        // There is no target if no member is selected.
        let Some(images) = explanation["targets"][0]["images"].as_array() else {
            return BTreeSet::new();
        };
        images.iter().map(|image| image["member"].as_str().unwrap().to_string()).collect()
    }
}

/// Whether offlink's model of `linker` is known to select too many members on these inputs. That
/// costs space, but never loses device code.
fn may_select_more(linker: &str, inputs: &[Input]) -> bool {
    match linker {
        "ld.gold" => defines_a_symbol_by_option(inputs),
        "ld.mold" => {
            defines_a_symbol_by_option(inputs)
                || has_library_as_needed(inputs)
                || has_symbol_that_is_common_twice(inputs)
        }
        _ => false,
    }
}

/// gold and mold extract no member for a symbol that `--defsym` defines.
fn defines_a_symbol_by_option(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| matches!(input, Input::Option(option) if option == DEFINE_B))
}

/// mold extracts no member for the references of a library that turns out not to be needed.
fn has_library_as_needed(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| matches!(input, Input::Shared { as_needed: true, .. }))
}

/// mold extracts no member to replace one common symbol by another.
fn has_symbol_that_is_common_twice(inputs: &[Input]) -> bool {
    let mut files = Vec::new();
    for input in inputs {
        match input {
            Input::Object(symbols) => files.push(symbols),
            Input::Archive { members, .. } => files.extend(members),
            Input::Group { archives } => files.extend(archives.iter().flatten()),
            Input::Shared { .. } | Input::FirstArchiveAgain | Input::Option(_) => {}
        }
    }

    let mut common_names = BTreeSet::new();
    for (name, role) in files.into_iter().flatten() {
        if *role == Role::Common && !common_names.insert(name) {
            return true;
        }
    }
    false
}

#[test]
fn the_selected_members_are_those_that_the_linker_extracts() {
    if !has_tools(&LINKERS) {
        return;
    }

    let offload_binary = make_offload_binary();
    let config = seeded(150);
    let least_exact_comparisons = config.cases / 3;
    let exact_comparisons = RefCell::new(BTreeMap::from(LINKERS.map(|linker| (linker, 0))));

    proptest!(config, |(inputs in any_command_line())| {
        let link = Link::new(&inputs, &offload_binary);
        let args = link.args.join(" ");
        let mut is_linked_by_any = false;

        for linker in LINKERS {
            let Some(extracted) = link.extracted_by(linker) else { continue };
            let selected = link.selected_for(linker);
            is_linked_by_any = true;

            let report = format!("{linker} {args}: it extracts {extracted:?}, offlink {selected:?}");
            if may_select_more(linker, &inputs) {
                prop_assert!(selected.is_superset(&extracted), "{report}");
            } else {
                prop_assert!(selected == extracted, "{report}");
                *exact_comparisons.borrow_mut().get_mut(linker).unwrap() += 1;
            }
        }

        prop_assume!(is_linked_by_any);
    });

    // A linker that refused every link, or an exception that covered most, would prove nothing.
    for (linker, count) in exact_comparisons.into_inner() {
        assert!(count >= least_exact_comparisons, "only {count} links were compared with {linker}");
    }
}
