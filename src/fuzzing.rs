//! One entry point per parser, for the property tests and the fuzzer. Not a stable interface.

use crate::PruneOptions;
use crate::args::{Invocation, Role};
use crate::container::{self, HostObject};
use crate::files::{Changes, Wheel};
use crate::format::bitcode::{self, Bitcode, Outline, References, Slice};
use crate::format::compressed::CompressedHeader;
use crate::format::nvidia::{cubin, ptx};
use crate::format::spirv::{SpirvModule, for_khronos_translator};
use crate::format::{archive, bundle, nvidia, offload, response, script, symbols};
use crate::inputs::DeviceCode;
use crate::sys::rope::Rope;
use crate::sys::workers::Workers;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Gives bytes to a parser, and says whether it took them. None may panic.
pub type FuzzTarget = fn(&[u8]) -> bool;

/// Every parser of ours, by name. A target also gives the bytes to the code above its parser, and
/// joins the results with `&`, so that one refusal does not keep the bytes from the rest.
pub const PARSERS: [(&str, FuzzTarget); 18] = [
    ("offload", |bytes| offload::parse_all(bytes).is_ok() & as_fat_binary(bytes)),
    ("bundle", |bytes| bundle::Table::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("compressed", |bytes| CompressedHeader::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("bitcode", as_bitcode),
    ("spirv", as_spirv),
    ("nvidia", |bytes| nvidia::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("nvcc", as_nvcc_object),
    ("cubin", |bytes| cubin::kernels(bytes).is_ok() & as_fat_binary(bytes)),
    ("ptx", |bytes| !ptx::kernels(bytes).is_empty() & as_fat_binary(bytes)),
    ("sections", as_library),
    ("wheel", |bytes| as_wheel(bytes).is_ok()),
    ("archive", |bytes| archive::parse(bytes).is_ok() & as_fat_binary(bytes)),
    ("object", as_object),
    ("linked", as_linked_file),
    ("old-hip", as_old_hip_object),
    ("script", |bytes| script::parse(bytes).is_ok()),
    ("response", as_response_file),
    ("line", as_command_line),
];

fn as_fat_binary(bytes: &[u8]) -> bool {
    let _ = crate::prune(bytes, PruneOptions::new().keep("gfx90a").keep("sm_80"));
    let _ = crate::prune(bytes, PruneOptions::new().strip_debug().compress(1));
    let _ = crate::check(bytes, &["gfx90a", "sm_90", "spirv64"]);

    let Ok(images) = crate::read(bytes) else { return false };
    images.iter().all(|image| image.kernels().is_ok())
}

fn as_spirv(bytes: &[u8]) -> bool {
    let _ = for_khronos_translator(bytes);
    SpirvModule::parse(bytes).is_ok() & as_fat_binary(bytes)
}

/// Says whether the ELF rewriter's result passes its own check.
fn as_linked_file(bytes: &[u8]) -> bool {
    crate::prune(bytes, PruneOptions::new().keep("gfx90a").strip_debug()).is_ok()
}

/// A library from DPC++, or one that refers to kpack files. The latter is sound, but not read.
fn as_library(bytes: &[u8]) -> bool {
    as_fat_binary(bytes) | matches!(crate::read(bytes), Err(crate::Error::Unsupported(_)))
}

/// Reads a wheel, and writes it again with each of its libraries emptied.
fn as_wheel(bytes: &[u8]) -> anyhow::Result<()> {
    let workers = Workers::in_memory();
    let wheel = Wheel::open("k.whl".as_ref(), bytes.to_vec().into())?;
    let mut changes = Changes::new();
    for file in &wheel.files {
        file.read(&workers.spool)?;
        changes.insert(file.path.clone(), Rope::default());
    }
    wheel.contents(&changes, &workers).map(drop)
}

fn as_object(bytes: &[u8]) -> bool {
    let object = HostObject::parse(&bytes.to_vec().into());
    let images_are_read = object.is_ok_and(|object| object.unlinked_images().is_ok());
    images_are_read & symbols::read(bytes).is_ok() & as_fat_binary(bytes)
}

/// Also gives the bytes to the reader of joined bitcode.
fn as_old_hip_object(bytes: &[u8]) -> bool {
    let _ = bitcode::split_files(bytes);
    let _ = container::fat_binaries_size(bytes);

    let Ok(object) = HostObject::parse(&bytes.to_vec().into()) else { return false };
    DeviceCode::new(object).is_ok_and(|code| !code.images.is_empty())
}

/// Also gives the bytes to the reader of PTX, which the object may hold uncompressed.
fn as_nvcc_object(bytes: &[u8]) -> bool {
    nvidia::ptx_symbols::read(bytes);

    let Ok(object) = HostObject::parse(&bytes.to_vec().into()) else { return false };
    let Ok(code) = DeviceCode::new(object) else { return false };
    let mut is_sound = !code.images.is_empty();
    for entry in code.images.iter().filter_map(|image| image.nvcc.as_ref()) {
        entry.kernels();
        is_sound &= entry.damage.is_none() & entry.symbols().is_ok();
    }
    is_sound
}

fn as_bitcode(bytes: &[u8]) -> bool {
    let module_is_read = Bitcode::parse(bytes).and_then(Bitcode::device_module).is_ok();
    module_is_read & bitcode::without_lto_flags(bytes).is_ok() & as_pieces(bytes) & as_object(bytes)
}

fn as_pieces(bytes: &[u8]) -> bool {
    let Ok(outline) = Outline::parse(bytes) else { return false };
    let references_are_read = References::parse(bytes, &outline).is_ok();
    let declarations = Slice { outline: outline.into(), forms: Default::default() }.write(bytes);
    references_are_read & Outline::parse(&declarations).is_ok()
}

/// Any bytes are a response file, so this asks whether its arguments survive being written again.
fn as_response_file(bytes: &[u8]) -> bool {
    let args = response_words(bytes);
    response_words(&response_file(&args)) == args
}

/// Takes each line as one argument.
fn as_command_line(bytes: &[u8]) -> bool {
    let mut args = Vec::new();
    for arg in bytes.split(|&byte| byte == b'\n') {
        // The fuzzer must not read the machine's files as response files.
        if !arg.starts_with(b"@") {
            args.push(OsString::from_vec(arg.into()));
        }
    }
    forwarded(args).is_some()
}

/// The arguments in a response file.
pub fn response_words(file: &[u8]) -> Vec<Vec<u8>> {
    response::parse(file)
}

/// The response file that we would write for `words`.
pub fn response_file(words: &[Vec<u8>]) -> Vec<u8> {
    response::encode(words.iter().map(Vec::as_slice))
}

/// The files that a linker script names.
pub fn script_files(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut files = Vec::new();
    for command in script::parse(text).ok()? {
        if let script::ScriptCommand::File { name, .. } = command {
            files.push(name.to_vec());
        }
    }
    Some(files)
}

/// What is left of a wrapper's command line for the host linker.
pub fn forwarded(args: Vec<OsString>) -> Option<Vec<OsString>> {
    Some(Invocation::parse(Role::Wrapper, args, &Default::default()).ok()?.line.args)
}
