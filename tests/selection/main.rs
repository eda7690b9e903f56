//! On random objects, bitcode, archives, scripts and options, offlink predicts exactly the archive
//! members that GNU ld, gold, lld, mold 1 and mold 2 extract.

#[path = "../common/mod.rs"]
mod common;
mod link;
mod objects;
mod random;

use bstr::ByteSlice;
use common::{OFFLINK, Workspace, find_tool, fixture, has_tools, seeded, tools_directory};
use link::{DeviceCode, Link, TEMPLATE_NAME, selected_members};
use objects::{make_elf, marker};
use proptest::prelude::*;
use random::{CommandLine, Input, PLAIN_NAMES, Role, Symbols, any_command_line};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

const OPENMP_FLAGS: [&str; 3] = ["-fPIC", "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"];
const OPENMP_LIBRARIES: [&str; 2] = ["-L/usr/lib/llvm-22/lib", "-Wl,-rpath,/usr/lib/llvm-22/lib"];

/// The paths of the linkers, or `None` if a tool is missing.
fn find_linkers() -> Option<Vec<String>> {
    let mold_2 = format!("{}/mold-2/bin/ld.mold", tools_directory().display());
    let names = ["ld.bfd", "ld.gold", "ld.lld", "ld.mold", &mold_2];
    if !has_tools(&names) || !has_tools(&["clang", "llc", "llvm-as", "llvm-ar"]) {
        return None;
    }
    names.iter().map(|name| Some(find_tool(name)?.display().to_string())).collect()
}

fn make_empty_device_code() -> DeviceCode {
    let work = Workspace::new();
    work.write("image.o", make_elf("", &Symbols::new(), None));

    let image = "--image=file=image.o,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip";
    work.run(OFFLINK, ["pack", "-o", "packed", image]);
    DeviceCode::Empty(work.read("packed"))
}

fn make_kernel() -> DeviceCode {
    let name = format!("-DNAME={TEMPLATE_NAME}");
    let source = fixture("openmp/plugin.c");
    let args = [&OPENMP_FLAGS[..], &[&name, "-S", "-emit-llvm", &source, "-o", "-"]].concat();
    DeviceCode::Kernel(String::from_utf8(Workspace::new().run("clang", args)).unwrap())
}

/// The members that `linker` extracts. It may refuse the link, for instance for an option that
/// only another linker has.
fn extracted_by(link: &Link, linker: &str) -> Option<BTreeSet<String>> {
    link.work.try_run(linker, &link.args).ok()?;

    let output = link.work.read("out");
    let extracted = link.members.iter().filter(|member| output.contains_str(marker(member)));
    Some(extracted.cloned().collect())
}

/// Counts the links that could be compared, since a linker that refused them all would prove nothing.
struct Tally(RefCell<BTreeMap<String, u32>>);

impl Tally {
    fn new(linkers: &[String]) -> Self {
        Self(RefCell::new(linkers.iter().map(|linker| (linker.clone(), 0)).collect()))
    }

    fn add(&self, linker: &str) {
        *self.0.borrow_mut().get_mut(linker).unwrap() += 1;
    }

    fn require_for_each(self, least: u32) {
        for (linker, count) in self.0.into_inner() {
            assert!(count >= least, "only {count} links were compared with {linker}");
        }
    }
}

#[test]
fn the_predicted_members_are_those_that_the_linker_extracts() {
    let Some(linkers) = find_linkers() else { return };
    let device_code = make_empty_device_code();
    let config = seeded(120);
    let least_exact_comparisons = config.cases / 3;
    let tally = Tally::new(&linkers);

    proptest!(config, |(line in any_command_line(), is_library: bool)| {
        let mut link = Link::new(&line, &device_code);
        let kind = if is_library { "-shared" } else { "-pie" };
        link.add_args(&[kind, "--unresolved-symbols=ignore-all", "-o", "out"]);
        let args = link.args.join(" ");

        for linker in &linkers {
            let Some(extracted) = extracted_by(&link, linker) else { continue };
            let predicted = link.predicted_for(linker);

            prop_assert_eq!(predicted, extracted, "{} {}", linker, args);
            tally.add(linker);
        }
    });
    tally.require_for_each(least_exact_comparisons);
}

/// Makes `line` that of a program which starts at `main`, and has a definition for every name.
fn complete_program(line: &mut CommandLine) {
    line.inputs.retain(|input| match input {
        Input::Option(option) => !option.starts_with("--entry") && !option.starts_with("-e"),
        Input::Script { text, is_main } => !is_main && !text.starts_with("ENTRY"),
        _ => true,
    });

    let names = PLAIN_NAMES.into_iter().chain(["__wrap_a", "__real_a"]);
    let symbols = names.map(|name| (name, Role::Data)).collect();
    line.inputs.push(Input::Shared { symbols, as_needed: false });
}

/// Links and runs the program, and returns what it printed and the members that offlink predicted.
/// `None` if the linker refuses the link by itself.
fn run_program(link: &Link, linker: &str) -> Option<(String, BTreeSet<String>)> {
    let main = fixture("openmp/main.c");
    let linker_path = format!("--ld-path={linker}");
    let mut args = vec![&main, "-DEXPRESSION=0", &linker_path, "-o", "out"];
    args.extend(OPENMP_FLAGS.iter().chain(&OPENMP_LIBRARIES));
    args.extend(link.args.iter().flat_map(|arg| ["-Xlinker", arg]));

    let host_only = ["-lomptarget", "--offload-host-only", "-Bnowhere"];
    link.work.try_run("clang", [&args[..], &host_only].concat()).ok()?;

    link.work.run(OFFLINK, ["shim", "shim"]);
    args.push("-Bshim");
    let json =
        link.work.run("clang", [&args[..], &["-Wl,--dry-run,--wrapper-explain=json"]].concat());
    link.work.run("clang", &args);
    let output = link.work.run("env", ["OMP_TARGET_OFFLOAD=mandatory", "TMPDIR=.", "./out"]);
    Some((output.to_str_lossy().into(), selected_members(&json)))
}

#[test]
fn a_program_runs_the_kernel_of_each_predicted_member() {
    let Some(linkers) = find_linkers() else { return };
    let device_code = make_kernel();
    let tally = Tally::new(&linkers);

    proptest!(seeded(5), |(mut line in any_command_line())| {
        complete_program(&mut line);
        let link = Link::new(&line, &device_code);

        for linker in &linkers {
            let Some((output, predicted)) = run_program(&link, linker) else { continue };

            // A member whose kernel has run on the device prints its name and 42.
            let ran = output.lines().filter_map(|line| line.strip_suffix(" 42"));
            let ran: BTreeSet<_> = ran.map(|name| format!("{name}.o")).collect();
            prop_assert_eq!(&ran, &predicted, "{} {}: {}", linker, link.args.join(" "), output);
            if !ran.is_empty() {
                tally.add(linker);
            }
        }
    });
    tally.require_for_each(1);
}
