//! Where our device commands may differ from those of clang's driver, and why.

use std::ops::RangeInclusive;

pub struct Tolerated {
    targets: &'static [&'static str],
    clangs: RangeInclusive<u32>,
    /// As `command::differences` words them. A `*` at the end stands for any text.
    differences: &'static [&'static str],
    pub reason: &'static str,
}

/// The clangs that offlink serves.
pub const ALL: RangeInclusive<u32> = 19..=23;

pub const TOLERATED: &[Tolerated] = &[
    Tolerated {
        targets: &["amdgcn", "cpu"],
        clangs: ALL,
        differences: &[
            "ld.lld + --whole-archive",
            "ld.lld + --no-whole-archive",
            "ld + --whole-archive",
            "ld + --no-whole-archive",
        ],
        reason: "A target's images reach the linker as one archive, which is quicker to write.",
    },
    Tolerated {
        targets: &["amdgcn"],
        clangs: ALL,
        differences: &["ld.lld + --threads=*"],
        reason: "Links that run at once share the cores.",
    },
    Tolerated {
        targets: &["amdgcn"],
        clangs: 19..=19,
        differences: &["ld.lld + -plugin-opt=-mattr=*"],
        reason: "Later clangs pass the target ID's features too, and LLVM 19 takes them.",
    },
    Tolerated {
        targets: &["amdgcn", "nvptx"],
        clangs: ALL,
        differences: &[
            "ld.lld - -plugin-opt=-debugger-tune=gdb",
            "clang-nvlink-wrapper - -plugin-opt=-debugger-tune=gdb",
        ],
        reason: "LLVM tunes for gdb by default on these targets.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: ALL,
        differences: &["clang-nvlink-wrapper + --lto-emit-asm", "ptxas +", "nvlink +"],
        reason: "The wrapper stops after LTO, so that we can give ptxas the user's arguments.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: ALL,
        differences: &["clang-nvlink-wrapper -"],
        reason: "Cubins need no LTO, and go straight to nvlink.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: ALL,
        differences: &["clang-nvlink-wrapper - --extra-warnings", "clang-nvlink-wrapper - -Luser"],
        reason: "The wrapper would only hand these on. We give them to nvlink ourselves.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: ALL,
        differences: &[
            "clang-nvlink-wrapper - -plugin",
            "clang-nvlink-wrapper - P/lib/LLVMgold.so",
        ],
        reason: "The wrapper has LTO built in, and ignores the plugin.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: ALL,
        differences: &["clang-nvlink-wrapper + -plugin-opt=mcpu=sm_80"],
        reason: "Clang passes it only with -flto. It says no more than -arch does.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: 19..=19,
        differences: &["clang-nvlink-wrapper + --plugin-opt=-mattr=+ptx80"],
        reason: "Later clangs pass the PTX version too. Without it, LLVM takes the GPU's oldest.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: 22..=22,
        differences: &["nvlink - --arch"],
        reason: "The wrapper names the GPU a second time, in another spelling.",
    },
    Tolerated {
        targets: &["nvptx"],
        clangs: 22..=22,
        differences: &["nvlink - -L*"],
        reason: "nvlink is told of directories only if the user has arguments that may need them.",
    },
    Tolerated {
        targets: &["intel"],
        clangs: 22..=23,
        differences: &["spirv-link + --create-library"],
        reason: "The runtime looks variables up by name, so the exports must stay.",
    },
    Tolerated {
        targets: &["intel"],
        clangs: 23..=23,
        differences: &["llvm-lto -", "llvm-link +", "clang +"],
        reason: "One route serves every clang, and clang 22 has none: link the bitcode, then \
                 translate it.",
    },
    Tolerated {
        targets: &["amdgcnspirv"],
        clangs: 21..=23,
        differences: &["llvm-link + -S", "llvm-as +"],
        reason: "We edit the linked module as text before it is translated; see \
                 src/backend/spirv/amd.rs.",
    },
    Tolerated {
        targets: &["amdgcnspirv"],
        clangs: 22..=23,
        differences: &["clang + -mllvm", "clang + -stats"],
        reason: "Clang drops the user's options for LLVM without a word.",
    },
    Tolerated {
        targets: &["amdgcnspirv"],
        clangs: 22..=22,
        differences: &["llvm-link - *"],
        reason: "Clang 22 prints stray bytes in place of one file's name.",
    },
    Tolerated {
        targets: &["cpu"],
        clangs: ALL,
        differences: &[
            "ld - -lc",
            "ld - -lgcc",
            "ld - -lgcc_s",
            "ld - --no-as-needed",
            "ld + /*",
            "ld + --start-group",
            "ld + --end-group",
        ],
        reason: "We name the very files that the host link reads, so that the cache key has them.",
    },
    Tolerated {
        targets: &["cpu"],
        clangs: ALL,
        differences: &["ld - -m", "ld - elf_x86_64"],
        reason: "The linker takes the machine from its first input.",
    },
    Tolerated {
        targets: &["cpu"],
        clangs: ALL,
        differences: &["ld -", "ld.lld +"],
        reason: "lld reads bitcode without a plugin, which many installations of LLVM lack.",
    },
];

/// The index of the entry that covers `difference`.
pub fn find(target: &str, clang: u32, difference: &str) -> Option<usize> {
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(start) => difference.starts_with(start),
        None => difference == *pattern,
    };
    TOLERATED.iter().position(|entry| {
        entry.targets.contains(&target)
            && entry.clangs.contains(&clang)
            && entry.differences.iter().any(matches)
    })
}
