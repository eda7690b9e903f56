//! What a file has besides its contents: an owner, a mode and extended attributes. Linux keeps
//! access control lists, capabilities and security labels among the last.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use xattr::FileExt;

const ACL: &str = "system.posix_acl_access";
const CAPABILITIES: &str = "security.capability";
/// The kernel derives these from the contents, so those of the old file are wrong for the new one.
const DIGESTS: [&str; 2] = ["security.ima", "security.evm"];

const MODE_BITS: u32 = 0o7777;
const SET_ID_BITS: u32 = 0o6000;
const READ_BITS: u32 = 0o444;
const EXECUTE_BITS: u32 = 0o111;

pub struct Attributes {
    owner: u32,
    group: u32,
    mode: u32,
    extended: BTreeMap<OsString, Vec<u8>>,
}

impl Attributes {
    /// Reads those of the file at `path`, which has `metadata`.
    pub fn read(path: &Path, metadata: &Metadata) -> io::Result<Self> {
        let names = match xattr::list(path) {
            Ok(names) => names.collect(),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Vec::new(),
            Err(error) => return Err(error),
        };

        let mut extended = BTreeMap::new();
        for name in names {
            if !DIGESTS.iter().any(|digest| name == *digest)
                && let Some(value) = xattr::get(path, &name)?
            {
                extended.insert(name, value);
            }
        }

        let mode = metadata.mode() & MODE_BITS;
        Ok(Self { owner: metadata.uid(), group: metadata.gid(), mode, extended })
    }

    /// Adapts the attributes to contents that have nothing to do with the old ones, and that would
    /// have `mode` in a new file. Privileges were granted to the old program, so they go.
    pub fn for_other_contents(mut self, mode: u32) -> Self {
        self.mode &= !SET_ID_BITS;
        self.extended.remove(&OsString::from(CAPABILITIES));

        // Whoever may read a program may run it.
        if mode & EXECUTE_BITS != 0 {
            self.mode |= (self.mode & READ_BITS) >> 2;
        }
        self
    }

    /// Gives them to `file`, whose contents must be complete. Both a write and a change of owner
    /// clear the set-ID bits and the capabilities.
    pub fn apply(&self, file: &File) -> io::Result<()> {
        let current = file.metadata()?;
        if current.uid() != self.owner || current.gid() != self.group {
            fchown(file, Some(self.owner), Some(self.group))?;
        }

        // The list comes last, since it may take away the right to write the other attributes.
        let (acl, others): (Vec<_>, Vec<_>) =
            self.extended.iter().partition(|(name, _)| *name == ACL);
        for (name, value) in others.into_iter().chain(acl) {
            if file.get_xattr(name)?.as_ref() != Some(value) {
                file.set_xattr(name, value)?;
            }
        }

        // A new file inherits a list from its directory, which the old file need not have had.
        let has_acl = matches!(file.get_xattr(ACL), Ok(Some(_)));
        if has_acl && !self.extended.contains_key(&OsString::from(ACL)) {
            file.remove_xattr(ACL)?;
        }

        file.set_permissions(Permissions::from_mode(self.mode))
    }
}
