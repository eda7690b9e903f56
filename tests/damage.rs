//! No input makes a parser panic, and none that is cut short passes for whole.

mod common;

use common::{OFFLINK, Workspace, fixture, seeded, skips_without, skips_without_tools};
use offlink::fuzzing::PARSERS;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::path::Path;

/// Numbers at which sizes and offsets overflow.
const EXTREMES: [u64; 7] = [0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX];

#[derive(Clone, Debug)]
enum Damage {
    Byte(u8),
    Number(u64),
    Cut,
    Insert(Vec<u8>),
}

/// Damage, its place, and whether that is among the headers at the start.
fn damage() -> impl Strategy<Value = (Damage, Index, bool)> {
    let kind = prop_oneof![
        4 => any::<u8>().prop_map(Damage::Byte),
        4 => select(&EXTREMES).prop_map(Damage::Number),
        1 => Just(Damage::Cut),
        1 => vec(any::<u8>(), 1..9).prop_map(Damage::Insert),
    ];
    (kind, any::<Index>(), any::<bool>())
}

fn inflict(bytes: &mut Vec<u8>, (damage, place, is_early): (Damage, Index, bool)) {
    let at = place.index(if is_early { bytes.len().min(200) } else { bytes.len() });
    match damage {
        Damage::Byte(byte) => bytes[at] = byte,
        Damage::Number(number) => bytes[at / 4 * 4..]
            .iter_mut()
            .zip(number.to_le_bytes())
            .for_each(|(old, new)| *old = new),
        Damage::Cut => bytes.truncate(at + 1),
        Damage::Insert(new) => drop(bytes.splice(at..at, new)),
    }
}

fn files_in(directory: &Path) -> Vec<Vec<u8>> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

#[test]
fn damaged_samples_are_taken_or_refused() {
    if skips_without_tools(&["clang"]) {
        return;
    }
    let work = Workspace::new();
    work.run(&fixture("make-samples"), [OFFLINK, "samples"]);
    for (name, parse) in PARSERS {
        let samples = files_in(&work.path("samples").join(name));
        if skips_without(&format!("a sample for {name}"), !samples.is_empty()) {
            continue;
        }
        for sample in &samples {
            assert!(parse(sample), "a sound {name} is refused");
            let is_text = ["script", "response", "line"].contains(&name);
            assert!(is_text || !parse(&sample[..sample.len() / 2 - 1]), "half a {name} is taken");
        }
        proptest!(seeded(1500), |(sample in any::<Index>(), damages in vec(damage(), 1..4))| {
            let mut bytes = sample.get(&samples).clone();
            damages.into_iter().for_each(|damage| inflict(&mut bytes, damage));
            parse(&bytes);
        });
    }
}

#[test]
fn what_the_fuzzer_found_is_refused() {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/found");
    for (name, parse) in PARSERS {
        for input in files_in(&found.join(name)) {
            assert!(!parse(&input), "a damaged {name} is taken");
        }
    }
}
