//! A wheel's `RECORD`, as "Recording installed projects" in the Python Packaging User Guide has it.
//!
//! ```text
//! a CSV row for each member: NAME,sha256=HASH,SIZE
//! ```

use crate::sys::rope::Rope;
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::{self, Write};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What `RECORD` says of a member.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    hash: [u8; 32],
    size: u64,
}

struct Hasher(Sha256);

impl Fingerprint {
    pub fn of(contents: &Rope) -> io::Result<Self> {
        let mut hasher = Hasher(Sha256::new());
        contents.write_to(&mut hasher)?;
        Ok(Self { hash: hasher.0.finalize().into(), size: contents.len() })
    }

    fn row(&self, name: &[u8]) -> [Vec<u8>; 3] {
        let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(self.hash));
        [name.into(), hash.into(), self.size.to_string().into()]
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `record`, with a true row for each of the `changed` members. The other rows stay.
pub fn update(record: &[u8], changed: &[(&str, Fingerprint)]) -> Result<Vec<u8>> {
    let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record);
    let changed: BTreeMap<_, _> =
        changed.iter().map(|(name, fingerprint)| (name.as_bytes(), fingerprint)).collect();
    let mut unlisted = changed.clone();

    let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in reader.into_byte_records() {
        let row = row?;

        // Some tools on Windows write backslashes here, though the members' names have slashes.
        let name = row.get(0).unwrap_or_default().replace("\\", "/");
        unlisted.remove(name.as_slice());
        match changed.get(name.as_slice()) {
            Some(fingerprint) => writer.write_record(fingerprint.row(&name))?,
            None => writer.write_byte_record(&row)?,
        }
    }

    for (name, fingerprint) in unlisted {
        writer.write_record(fingerprint.row(name))?;
    }
    Ok(writer.into_inner()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `abc`, by Python's hashlib.
    const ROW_END: &str = "sha256=ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0,3";

    fn updated(record: &str, name: &str) -> String {
        let fingerprint = Fingerprint::of(&b"abc".to_vec().into()).unwrap();
        String::from_utf8(update(record.as_bytes(), &[(name, fingerprint)]).unwrap()).unwrap()
    }

    #[test]
    fn only_the_row_of_a_changed_member_changes() {
        let record = "a.py,sha256=x,1\r\n\r\n\"k,1.so\",md5=y,2\r\nRECORD,,";
        let expected = format!("a.py,sha256=x,1\n\"k,1.so\",{ROW_END}\nRECORD,,\n");
        assert_eq!(updated(record, "k,1.so"), expected);
    }

    #[test]
    fn a_member_that_had_no_row_gets_one() {
        assert_eq!(updated("RECORD,,\n", "k.so"), format!("RECORD,,\nk.so,{ROW_END}\n"));
    }
}
