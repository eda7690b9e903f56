//! Reads the user's device libraries on behalf of the linkers that cannot: nvlink passes over an
//! archive of cubins, and no SPIR-V tool extracts members. The objects that a linker would take
//! become inputs of the link, so the cache key has them and nothing else of the library.

use super::reads::find_inputs;
use crate::args::{CommandLine, InputArg, Syntax, takes_separate_value};
use crate::backend::{DeviceInput, DeviceLink, LibraryDirs};
use crate::format::symbols::{self, Binding, Symbol};
use crate::format::{Magic, identify};
use crate::inputs::{Inputs, Object};
use crate::sys::blob::Blob;
use crate::sys::joined;
use crate::sys::scheduler::Scheduler;
use crate::target::{Family, Target};
use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An object that the user's arguments name.
struct Candidate {
    input: DeviceInput,
    /// It is an archive's member, and is linked only if it is needed.
    is_lazy: bool,
}

/// Adds the objects that `user_args` name to `link`, and returns the other arguments. Among those
/// is any library that is missing or holds no code for this target.
pub fn add_to_inputs(
    link: &mut DeviceLink,
    user_args: &[OsString],
    library_dirs: &LibraryDirs,
    host_inputs: Option<&Inputs>,
    scheduler: &Scheduler,
) -> Result<Vec<OsString>> {
    let line = parse(user_args);
    let search_args: Vec<OsString> = line.search_dirs.iter().map(|dir| joined("-L", dir)).collect();

    let mut candidates = Vec::new();
    let mut other_args = Vec::new();
    let mut is_whole_archive = false;
    for words in split_into_options(user_args) {
        let option = parse(words);
        let is_input =
            matches!(option.input_args[..], [InputArg::File(..) | InputArg::Library(..)]);

        if let Some(input) = named_object(&option, &link.target) {
            candidates.push(Candidate { input, is_lazy: false });
        } else if is_input {
            let args = [&search_args, words].concat();
            let library = find_inputs(&args, library_dirs, scheduler)?;
            let members = device_members(&library, &link.target)?;
            let is_selected = host_inputs.is_some_and(|host| shares_nvcc_module(&library, host));
            if members.is_empty() && !is_selected {
                other_args.extend_from_slice(words);
            }
            let is_lazy = !is_whole_archive;
            candidates.extend(members.into_iter().map(|input| Candidate { input, is_lazy }));
        } else if let Some(is_whole) = whole_archive_switch(&words[0]) {
            is_whole_archive = is_whole;
        } else if !is_about_extraction(&option) {
            other_args.extend_from_slice(words);
        }
    }

    let extracted = extract(&link.inputs, &candidates, &line.symbols.undefined, &link.target)?;
    link.inputs.extend(extracted);
    Ok(other_args)
}

fn parse(args: &[OsString]) -> CommandLine {
    CommandLine::parse(args.to_vec(), Syntax::Gnu)
}

/// Each file, and each option together with its value.
fn split_into_options(mut args: &[OsString]) -> Vec<&[OsString]> {
    let mut options = Vec::new();
    while let Some(first) = args.first() {
        let length = if takes_separate_value(first.as_bytes()) { 2 } else { 1 };
        let (option, rest) = args.split_at(length.min(args.len()));
        options.push(option);
        args = rest;
    }
    options
}

fn whole_archive_switch(arg: &OsString) -> Option<bool> {
    match arg.to_str()?.trim_start_matches('-') {
        "whole-archive" => Some(true),
        "no-whole-archive" => Some(false),
        _ => None,
    }
}

/// Whether [`extract`] does all that `option` asks. It treats all archives as one group.
fn is_about_extraction(option: &CommandLine) -> bool {
    !option.symbols.undefined.is_empty()
        || matches!(option.input_args[..], [InputArg::StartGroup | InputArg::EndGroup])
}

/// The file that `option` names, if it is a device object. Bitcode counts whatever its triple, as
/// libraries such as NVIDIA's libdevice have one of their own.
fn named_object(option: &CommandLine, target: &Target) -> Option<DeviceInput> {
    let [InputArg::File(path, _)] = &option.input_args[..] else { return None };
    let input = open(path)?;
    if input.format() == Magic::Bitcode || is_for(&input, target) { Some(input) } else { None }
}

fn open(path: &Path) -> Option<DeviceInput> {
    Some(DeviceInput { origin: path.display().to_string(), bytes: Blob::open(path).ok()? })
}

/// Whether the host link reads `library` too, so that its modules are selected from there.
/// nvlink would refuse a second copy.
fn shares_nvcc_module(library: &Inputs, host_inputs: &Inputs) -> bool {
    let images = library.objects.iter().flat_map(Object::images);
    let modules: HashSet<_> =
        images.filter(|image| image.nvcc.is_some()).map(|image| &image.convention).collect();

    let mut host_images = host_inputs.objects.iter().flat_map(Object::images);
    host_images.any(|image| modules.contains(&image.convention))
}

fn device_members(library: &Inputs, target: &Target) -> Result<Vec<DeviceInput>> {
    let mut members = Vec::new();
    for object in &library.objects {
        let member = DeviceInput { origin: object.to_string(), bytes: object.blob()? };
        if is_for(&member, target) {
            members.push(member);
        }
    }
    Ok(members)
}

fn is_for(input: &DeviceInput, target: &Target) -> bool {
    identify::target(&input.bytes).is_ok_and(|own| own.triple.family() == target.triple.family())
}

/// The candidates that are linked with `inputs`, in the order in which `getInput` of LLVM's
/// `ClangNVLinkWrapper.cpp` takes them: it goes over all of them until no more is needed.
fn extract(
    inputs: &[DeviceInput],
    candidates: &[Candidate],
    undefined: &[Vec<u8>],
    target: &Target,
) -> Result<Vec<DeviceInput>> {
    let all = || candidates.iter().map(|candidate| candidate.input.clone()).collect();
    if candidates.iter().all(|candidate| !candidate.is_lazy) {
        return Ok(all());
    }

    // An object without a symbol table might need or define anything.
    let mut table = SymbolTable::default();
    table.0.extend(undefined.iter().map(|name| (&name[..], Binding::Undefined)));
    for input in inputs {
        let Some(symbols) = symbols_of(input)? else { return Ok(all()) };
        table.add(&symbols);
    }
    let mut pending = Vec::new();
    for candidate in candidates {
        let Some(symbols) = symbols_of(&candidate.input)? else { return Ok(all()) };
        pending.push((candidate, symbols));
    }

    let is_lld = target.triple.family() == Some(Family::Amdgpu);
    let mut extracted = Vec::new();
    loop {
        let count_before = extracted.len();
        pending.retain(|(candidate, symbols)| {
            // Unlike an ELF linker, the wrapper also extracts bitcode to replace a weak definition.
            let replaces_weak = !is_lld && candidate.input.format() == Magic::Bitcode;
            let is_taken = !candidate.is_lazy || table.needs(symbols, replaces_weak);
            if is_taken {
                table.add(symbols);
                extracted.push(candidate.input.clone());
            }
            !is_taken
        });
        if extracted.len() == count_before {
            return Ok(extracted);
        }
    }
}

fn symbols_of(input: &DeviceInput) -> Result<Option<Vec<Symbol<'_>>>> {
    symbols::read(&input.bytes).with_context(|| input.origin.clone())
}

/// The strongest binding that each name has in the objects taken so far.
#[derive(Default)]
struct SymbolTable<'a>(HashMap<&'a [u8], Binding>);

impl<'a> SymbolTable<'a> {
    fn add(&mut self, symbols: &[Symbol<'a>]) {
        for symbol in symbols {
            let binding = self.0.entry(symbol.name).or_insert(symbol.binding);
            if strength(symbol.binding) > strength(*binding) {
                *binding = symbol.binding;
            }
        }
    }

    fn needs(&self, symbols: &[Symbol], replaces_weak: bool) -> bool {
        symbols.iter().any(|symbol| match self.0.get(symbol.name) {
            Some(Binding::Undefined) => symbol.binding.defines(),
            Some(Binding::Weak) => symbol.binding == Binding::Defined && replaces_weak,
            _ => false,
        })
    }
}

fn strength(binding: Binding) -> u8 {
    match binding {
        Binding::WeakUndefined => 0,
        Binding::Undefined => 1,
        Binding::Weak | Binding::Common => 2,
        Binding::Defined => 3,
    }
}
