//! One entry point per parser, for the property tests and the fuzzer. Not a stable interface.

use crate::args::{Invocation, Role};
use crate::container::{self, Data, HostObject};
use crate::format::{self, archive, bitcode, offload, response, script, symbols};
use crate::rewrite::prune::Pruner;
use crate::sys::spool::Spool;
use crate::target::Arch;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Gives bytes to a parser, and says whether it took them. None may panic.
pub type FuzzTarget = fn(&[u8]) -> bool;

/// Every parser of ours, by name.
pub const PARSERS: [(&str, FuzzTarget); 11] = [
    ("offload", |bytes| offload::parse_all(bytes).is_ok() & as_fat_binary(bytes)),
    ("bundle", |bytes| format::bundle::Table::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("compressed", |bytes| {
        format::compressed::CompressedHeader::parse(bytes).is_ok() & as_fat_binary(bytes)
    }),
    ("bitcode", |bytes| {
        bitcode::Bitcode::parse(bytes).and_then(bitcode::Bitcode::device_module).is_ok()
            & bitcode::without_lto_flags(bytes).is_ok()
            & as_object(bytes)
    }),
    ("spirv", |bytes| format::spirv::SpirvModule::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("nvidia", |bytes| format::nvidia::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("archive", |bytes| archive::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("object", as_object),
    ("script", |bytes| script::parse(bytes).is_ok()),
    ("response", |bytes| {
        response_words(&response_file(&response_words(bytes))) == response_words(bytes)
    }),
    ("line", |bytes| {
        // No word may name a response file: the fuzzer must not read the machine's files.
        let words = bytes.split(|&byte| byte == b'\n').filter(|word| !word.starts_with(b"@"));
        forwarded(words.map(|word| OsString::from_vec(word.into())).collect()).is_some()
    }),
];

fn as_fat_binary(bytes: &[u8]) -> bool {
    if let Ok(root) = container::parse(Data::Shared(bytes.to_vec().into())) {
        let _ = Pruner::new(vec![Arch::new("gfx90a")]).prune(&root, &Spool::in_memory());
    }
    crate::read(bytes).is_ok_and(|images| images.iter().all(|image| image.kernels().is_ok()))
}

fn as_object(bytes: &[u8]) -> bool {
    let host = HostObject::parse(&bytes.to_vec().into());
    host.is_ok_and(|host| host.unlinked_images().is_ok())
        & symbols::read(bytes).is_ok()
        & as_fat_binary(bytes)
}

/// The words of a response file.
pub fn response_words(file: &[u8]) -> Vec<Vec<u8>> {
    response::parse(file)
}

/// The response file that we would write for `words`.
pub fn response_file(words: &[Vec<u8>]) -> Vec<u8> {
    response::encode(words.iter().map(Vec::as_slice))
}

/// The files that a linker script names.
pub fn script_files(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    let file = |command| match command {
        script::ScriptCommand::File { name, .. } => Some(name.to_vec()),
        _ => None,
    };
    Some(script::parse(text).ok()?.into_iter().filter_map(file).collect())
}

/// What is left of a wrapper's command line for the host linker.
pub fn forwarded(args: Vec<OsString>) -> Option<Vec<OsString>> {
    Some(Invocation::parse(Role::Wrapper, args, &Default::default()).ok()?.line.args)
}
