//! The entries that release 0.1.0 stored still open. `fixtures/released/README.md` describes them.

use super::{Cache, Key};
use std::fs;
use std::path::Path;

/// The key of the device link for gfx90a.
const KEY: &str = "78d1aff73bfa79c598c2a004af96d77c35e0b9a7d0ef0861efc473583e74caaf";

/// The length of an empty standard output, then lld's standard error.
const NOTE: &[u8] = b"\0\0\0\0\0\0\0\0ld.lld: warning: unknown -z value: odd\n";

const CODE_OBJECT_SIZE: usize = 3440;

#[test]
fn a_released_entry_opens_whole() {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released/cache");
    let name = Path::new("offlink-v1").join(&KEY[..2]).join(&KEY[2..]);
    let file = fs::read(released.join(&name)).unwrap();

    // Reading an entry sets its time, so the test reads a copy.
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join(&name);
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    fs::write(&copy, &file).unwrap();

    let key = Key(blake3::Hash::from_hex(KEY).unwrap());
    let entry = Cache::new(directory.path(), None).get(key).expect("the entry is a hit");

    assert_eq!(entry.note, NOTE);
    assert_eq!(entry.data[..], file[file.len() - CODE_OBJECT_SIZE..]);
}
