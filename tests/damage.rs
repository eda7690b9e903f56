//! No input makes a parser panic, and none that is cut short passes for whole.

mod common;

use common::{OFFLINK, Workspace, fixture, has_tools, report_skip, seeded};
use offlink::fuzzing::{FuzzTarget, PARSERS};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::fs;
use std::path::{Path, PathBuf};

/// Numbers at which sizes and offsets overflow.
const EXTREMES: [u64; 7] = [0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX];

/// Every format has its headers within this many bytes of the start.
const HEADERS_SIZE: usize = 200;

/// Where an ELF file has `e_shoff`, and where a dozen program headers end.
const SECTION_TABLE_FIELD: usize = 40;
const PROGRAM_HEADERS_END: usize = 64 + 12 * 56;

/// Half of a text may well be another sound text.
const TEXT_PARSERS: [&str; 4] = ["ptx", "script", "response", "line"];

#[derive(Clone, Debug)]
enum Edit {
    SetByte(u8),
    SetNumber(u64),
    Truncate,
    Insert(Vec<u8>),
}

#[derive(Clone, Debug)]
struct Damage {
    edit: Edit,
    place: Index,
    is_in_headers: bool,
}

impl Damage {
    fn apply(self, bytes: &mut Vec<u8>) {
        let range = if self.is_in_headers { bytes.len().min(HEADERS_SIZE) } else { bytes.len() };
        let offset = self.place.index(range);

        match self.edit {
            Edit::SetByte(byte) => bytes[offset] = byte,
            Edit::SetNumber(number) => {
                // The fields of headers are aligned to four bytes.
                let field = &mut bytes[offset / 4 * 4..];
                for (old, new) in field.iter_mut().zip(number.to_le_bytes()) {
                    *old = new;
                }
            }
            Edit::Truncate => bytes.truncate(offset + 1),
            Edit::Insert(new) => {
                bytes.splice(offset..offset, new);
            }
        }
    }
}

fn any_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        4 => any::<u8>().prop_map(Edit::SetByte),
        4 => select(&EXTREMES).prop_map(Edit::SetNumber),
        1 => Just(Edit::Truncate),
        1 => vec(any::<u8>(), 1..9).prop_map(Edit::Insert),
    ]
}

prop_compose! {
    fn any_damage()(edit in any_edit(), place: Index, is_in_headers: bool) -> Damage {
        Damage { edit, place, is_in_headers }
    }
}

/// The contents of a directory that must exist, sorted by name.
fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let entries = match fs::read_dir(directory) {
        Ok(entries) => entries,
        Err(error) => panic!("cannot list {}: {error}", directory.display()),
    };

    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn check_samples(name: &str, parse: FuzzTarget, samples: &[Vec<u8>]) {
    for sample in samples {
        assert!(parse(sample), "a sound {name} is refused");

        if !TEXT_PARSERS.contains(&name) {
            let half = &sample[..sample.len() / 2 - 1];
            assert!(!parse(half), "half a {name} is accepted");
        }
    }

    proptest!(seeded(1500), |(sample in any::<Index>(), damages in vec(any_damage(), 1..4))| {
        let mut bytes = sample.get(samples).clone();
        for damage in damages {
            damage.apply(&mut bytes);
        }

        // Either answer is right. Only a panic is wrong.
        parse(&bytes);
    });
}

/// Random damage seldom hits the program and section headers, which the ELF rewriter computes with.
fn check_elf_headers(parse: FuzzTarget, sample: &[u8]) {
    let field = |offset: usize| u64::from_le_bytes(*sample[offset..].first_chunk().unwrap());
    let section_headers = field(SECTION_TABLE_FIELD) as usize..sample.len();

    for offset in (0..PROGRAM_HEADERS_END).chain(section_headers).step_by(8) {
        let old = field(offset);
        for number in [0, 1 << 55, u64::MAX, old.wrapping_add(8), old.wrapping_sub(4096)] {
            let mut bytes = sample.to_vec();
            bytes[offset..offset + 8].copy_from_slice(&number.to_le_bytes());
            parse(&bytes);
        }
    }
}

#[test]
fn damaged_samples_are_accepted_or_refused() {
    if !has_tools(&["clang"]) {
        return;
    }

    let work = Workspace::new();
    work.run(&fixture("make-samples"), [OFFLINK, "samples"]);

    for (name, parse) in PARSERS {
        let paths = list_directory(&work.path("samples").join(name));
        if paths.is_empty() {
            report_skip(&format!("a sample for {name}"));
            continue;
        }

        let samples: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        check_samples(name, parse, &samples);
        if name == "linked" {
            check_elf_headers(parse, &samples[0]);
        }
    }
}

/// `tests/fuzz/README.md` says where these inputs come from.
#[test]
fn saved_bad_inputs_are_refused() {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/found");
    let mut replayed = 0;

    for directory in list_directory(&found) {
        let Some((_, parse)) = PARSERS.iter().find(|(name, _)| directory.ends_with(name)) else {
            panic!("{} is not named after a parser", directory.display());
        };

        for path in list_directory(&directory) {
            let input = fs::read(&path).unwrap();
            assert!(!parse(&input), "{} is accepted", path.display());
            replayed += 1;
        }
    }

    assert!(replayed > 0, "{} holds no input", found.display());
}
