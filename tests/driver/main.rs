//! Upstream has clang's driver run each device link, and offlink runs the tools itself. This test
//! compares our commands with those of `clang -###`, for each target and each clang that is
//! installed. `tolerated.rs` lists every difference that may remain, with its reason.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod installation;
mod targets;
mod tolerated;

use command::{Command, differences};
use common::{OFFLINK, has_tools};
use installation::Installation;
use std::collections::BTreeSet;
use targets::{Input, Link, TARGETS, Target};
use tolerated::{ALL, TOLERATED};

#[test]
fn our_commands_are_those_of_clangs_driver() {
    if !has_tools(&["clang", "clang-nvlink-wrapper"]) {
        return;
    }
    let triples: Vec<&str> = TARGETS.iter().map(|target| target.triple).collect();
    let installations: Vec<_> = ALL.filter_map(|major| Installation::of(major, &triples)).collect();

    let mut problems = BTreeSet::new();
    let mut unused: BTreeSet<usize> = (0..TOLERATED.len()).collect();
    for llvm in &installations {
        for target in TARGETS.iter().filter(|target| target.since <= llvm.major) {
            for (link, difference) in compare_all(llvm, target) {
                if let Some(index) = tolerated::find(target.name, llvm.major, &difference) {
                    unused.remove(&index);
                } else {
                    let place = format!("{}, clang {}", target.name, llvm.major);
                    let Link { input, clang_flags, .. } = link;
                    problems.insert(format!("{place}, {input:?} {clang_flags}: {difference}"));
                }
            }
        }
    }

    if installations.len() == ALL.count() {
        for index in unused {
            problems.insert(format!("no longer needed: {}", TOLERATED[index].reason));
        }
    }
    assert!(problems.is_empty(), "\n{}", Vec::from_iter(problems).join("\n"));
}

/// Each difference, with the link that shows it.
fn compare_all(llvm: &Installation, target: &Target) -> Vec<(&'static Link, String)> {
    let mut found = Vec::new();
    let mut compiled = None;
    for link in target.links.iter().filter(|link| link.since <= llvm.major) {
        if compiled != Some(link.input) {
            compile(llvm, target, link.input);
            compiled = Some(link.input);
        }
        for difference in compare(llvm, target, link) {
            found.push((link, difference));
        }
    }
    found
}

fn compare(llvm: &Installation, target: &Target, link: &Link) -> Vec<String> {
    let ours = our_commands(llvm, target, link);
    let mut clangs = clangs_commands(llvm, target, link);

    // The wrapper runs ptxas and nvlink in turn. Only LLVM 22's is at hand to say how.
    if target.name == "nvptx" && llvm.major == 22 {
        let args = format!("--dry-run --assume-device-object {}", clangs[0].args.join(" "));
        clangs.extend(Command::parse_all(&llvm.run("clang-nvlink-wrapper", &args)));
    }
    differences(&ours, &clangs, &llvm.prefix())
}

/// Makes `input.o`, which is device code, and `fat.o`, which is a host object that holds it.
fn compile(llvm: &Installation, target: &Target, input: Input) {
    let Target { triple, arch, kind, .. } = target;
    let flags = match (input, target.name) {
        (Input::Bitcode, "nvptx") => {
            format!("-triple {triple} -target-cpu {arch} -target-feature +ptx80 -emit-llvm-bc")
        }
        (Input::Bitcode, _) => format!("-triple {triple} -emit-llvm-bc"),
        // Any ELF file passes for a cubin in a dry run, so no ptxas is needed.
        (Input::Object, "nvptx") => "-emit-obj".into(),
        (Input::Object, _) => format!("-triple {triple} -emit-obj"),
    };
    llvm.clang(&format!("-cc1 {flags} source.c -o input.o"));

    let image = format!("--image=file=input.o,kind={kind},triple={triple},arch={arch}");
    llvm.run(OFFLINK, &format!("pack -o packed.bin {image}"));
    llvm.clang("-c source.c -Xclang -fembed-offload-object=packed.bin -o fat.o");
}

fn clangs_commands(llvm: &Installation, target: &Target, link: &Link) -> Vec<Command> {
    let Target { triple, upstream_flags, .. } = target;
    let mut args = format!("-### --target={triple} -o image {upstream_flags} input.o");
    for arg in link.linker_args.split_whitespace() {
        args += &format!(" -Xlinker {arg}");
    }
    Command::parse_all(&llvm.clang(&format!("{args} {}", link.clang_flags)))
}

fn our_commands(llvm: &Installation, target: &Target, link: &Link) -> Vec<Command> {
    let mut args = format!("--dry-run --wrapper-llvm-bin={}/bin", llvm.prefix());
    for flag in link.clang_flags.split_whitespace() {
        args += &format!(" --device-compiler={flag}");
    }
    for arg in link.linker_args.split_whitespace() {
        args += &format!(" --device-linker={arg}");
    }

    // A CPU device takes its start files and libraries from the host's command line.
    if target.name == "cpu" {
        let host_link = format!("-### --target={} -shared fat.o", target.triple);
        let host = &Command::parse_all(&llvm.clang(&host_link))[0];
        args += &format!(" --linker-path={} {}", host.program, host.args.join(" "));
        let mut commands = Command::parse_all(&llvm.run(OFFLINK, &args));
        commands.pop();
        return commands;
    }
    Command::parse_all(&llvm.run(OFFLINK, &format!("{args} --emit-fatbin-only fat.o")))
}
