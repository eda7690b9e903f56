//! On random objects, archives and options, the members whose device code we take are those that
//! GNU ld and lld link, and never fewer than those that gold and mold link.

mod common;

use bstr::ByteSlice;
use common::{OFFLINK, Workspace, seeded, skips_without_tools};
use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, elf};
use object::{SymbolFlags, SymbolKind, SymbolScope};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use std::collections::{BTreeMap, BTreeSet};

const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "__wrap_a", "__real_a"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Use {
    Data,
    Function,
    Weak,
    Common,
    Undefined,
    WeakUndefined,
}

type Symbols = BTreeMap<&'static str, Use>;

#[derive(Clone, Debug)]
enum Input {
    Object(Symbols),
    Shared {
        symbols: Symbols,
        as_needed: bool,
    },
    Archive {
        members: Vec<Symbols>,
        whole: bool,
    },
    Group(Vec<Vec<Symbols>>),
    /// The first archive once more.
    Repeat,
    Option(String),
}

fn symbols() -> impl Strategy<Value = Symbols> {
    use Use::*;
    let uses =
        [Data, Function, Function, Weak, Common, Undefined, Undefined, Undefined, WeakUndefined];
    btree_map(select(&NAMES), select(uses.to_vec()), 1..4).prop_map(|mut symbols| {
        // Nobody defines this name, and what a linker makes of a definition is an accident.
        symbols.retain(|name, how| *name != "__real_a" || *how == Undefined);
        symbols
    })
}

fn line() -> impl Strategy<Value = Vec<Input>> {
    let members = || vec(symbols(), 1..4);
    let option = (select(&["--undefined=", "--entry=", "--defsym=z="]), select(&NAMES[..6]));
    let input = prop_oneof![
        4 => symbols().prop_map(Input::Object),
        2 => (symbols(), any::<bool>()).prop_map(|(symbols, as_needed)| Input::Shared { symbols, as_needed }),
        6 => (members(), prop::bool::weighted(0.1)).prop_map(|(members, whole)| Input::Archive { members, whole }),
        2 => vec(members(), 2..4).prop_map(Input::Group),
        1 => Just(Input::Repeat),
        2 => option.prop_map(|(option, name)| Input::Option(format!("{option}{name}"))),
        1 => select(&["--wrap=a", "--defsym=b=1"]).prop_map(|option| Input::Option(option.into())),
    ];
    (symbols(), vec(input, 2..7))
        .prop_map(|(main, rest)| [vec![Input::Object(main)], rest].concat())
}

/// An object that shows by `marker` that it was linked, and holds `offload` if that is not empty.
fn object(symbols: &Symbols, marker: &str, offload: &[u8]) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let data = file.section_id(object::write::StandardSection::Data);
    file.append_section_data(data, format!("<{marker}>").as_bytes(), 8);
    if !offload.is_empty() {
        let section = file.add_section(Vec::new(), b".llvm.offloading".into(), SectionKind::Other);
        let (sh_type, sh_flags) = (elf::SectionType(0x6fff_4c0b), elf::SHF_EXCLUDE);
        file.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags };
        file.append_section_data(section, offload, 8);
    }
    for (name, how) in symbols {
        let (kind, section) = match how {
            Use::Data | Use::Weak => (SymbolKind::Data, SymbolSection::Section(data)),
            Use::Function => (SymbolKind::Text, SymbolSection::Section(data)),
            Use::Common => (SymbolKind::Data, SymbolSection::Common),
            Use::Undefined | Use::WeakUndefined => (SymbolKind::Unknown, SymbolSection::Undefined),
        };
        let size = if section == SymbolSection::Undefined { 0 } else { 4 };
        file.add_symbol(Symbol {
            name: name.as_bytes().into(),
            value: if *how == Use::Common { 4 } else { 0 },
            size,
            kind,
            scope: SymbolScope::Dynamic,
            weak: matches!(how, Use::Weak | Use::WeakUndefined),
            section,
            flags: SymbolFlags::None,
        });
    }
    file.write().unwrap()
}

struct Builder<'a> {
    work: &'a Workspace,
    offload: &'a [u8],
    files: usize,
    archives: Vec<String>,
    members: Vec<String>,
}

impl Builder<'_> {
    fn name(&mut self, extension: &str) -> String {
        self.files += 1;
        format!("{}.{extension}", self.files)
    }

    fn object(&mut self, symbols: &Symbols, offload: &[u8]) -> String {
        let name = self.name("o");
        self.work.write(&name, object(symbols, &name, offload));
        name
    }

    fn archive(&mut self, members: &[Symbols]) -> String {
        let members: Vec<_> = members.iter().map(|m| self.object(m, self.offload)).collect();
        let name = self.name("a");
        self.work.run("ar", [&["rcs".into(), name.clone()], &members[..]].concat());
        self.members.extend(members);
        self.archives.push(name.clone());
        name
    }

    fn words(&mut self, input: &Input) -> Vec<String> {
        let within = |is_on: bool, option: &str, file: String| match is_on {
            true => vec![format!("--{option}"), file, format!("--no-{option}")],
            false => vec![file],
        };
        match input {
            Input::Object(symbols) => vec![self.object(symbols, &[])],
            Input::Shared { symbols, as_needed } => {
                let (object, name) = (self.object(symbols, &[]), self.name("so"));
                self.work.run("ld.bfd", ["-shared", &object, "-o", &name]);
                within(*as_needed, "as-needed", name)
            }
            Input::Archive { members, whole } => {
                within(*whole, "whole-archive", self.archive(members))
            }
            Input::Group(archives) => {
                let names = archives.iter().map(|members| self.archive(members)).collect();
                [vec!["--start-group".into()], names, vec!["--end-group".into()]].concat()
            }
            Input::Repeat => self.archives.first().cloned().into_iter().collect(),
            Input::Option(option) => vec![option.clone()],
        }
    }
}

fn predicted(work: &Workspace, linker: &str, words: &[String]) -> BTreeSet<String> {
    let linker = format!("--linker-path={}", common::tool(linker).unwrap().display());
    let start = ["explain", "--json", "--", &linker].map(String::from);
    let json: serde_json::Value =
        serde_json::from_slice(&work.run(OFFLINK, [&start, words].concat())).unwrap();
    let images = json["targets"][0]["images"].as_array().into_iter().flatten();
    images.map(|image| image["member"].as_str().unwrap().into()).collect()
}

#[test]
fn the_members_taken_are_those_that_the_linker_takes() {
    if skips_without_tools(&["ld.bfd", "ld.lld", "ld.gold", "ld.mold"]) {
        return;
    }
    let setup = Workspace::new();
    setup.write("image.o", object(&Symbols::new(), "", &[]));
    let image = "--image=file=image.o,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip";
    setup.run(OFFLINK, ["pack", "-o", "packed", image]);
    let offload = setup.read("packed");

    proptest!(seeded(150), |(line in line())| {
        let work = Workspace::new();
        let mut builder =
            Builder { work: &work, offload: &offload, files: 0, archives: vec![], members: vec![] };
        let mut words: Vec<_> = line.iter().flat_map(|input| builder.words(input)).collect();
        words.extend(["-shared", "--allow-multiple-definition", "-o", "out"].map(String::from));
        let mut linked_by_any = false;
        for (linker, is_exact) in [("ld.bfd", true), ("ld.lld", true), ("ld.gold", false), ("ld.mold", false)] {
            // Such as a --defsym of a symbol that nothing defines.
            if work.try_run(linker, &words).is_err() {
                continue;
            }
            let output = work.read("out");
            let is_linked = |member: &&String| output.contains_str(format!("<{member}>"));
            let linked: BTreeSet<_> = builder.members.iter().filter(is_linked).cloned().collect();
            let ours = predicted(&work, linker, &words);
            let is_right = if is_exact { ours == linked } else { ours.is_superset(&linked) };
            prop_assert!(is_right, "{linker} {}: it takes {linked:?}, we {ours:?}, of {line:?}", words.join(" "));
            linked_by_any = true;
        }
        prop_assume!(linked_by_any);
    });
}
