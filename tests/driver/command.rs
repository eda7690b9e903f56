//! Reads the commands that a dry run prints, and says how two sets of them differ.

use std::collections::BTreeSet;
use std::path::Path;

pub struct Command {
    pub program: String,
    pub args: Vec<String>,
}

impl Command {
    /// A command is a line that starts with a space. No argument in this test has one.
    pub fn parse_all(text: &str) -> Vec<Self> {
        let mut commands = Vec::new();
        for line in text.lines().filter(|line| line.starts_with(' ') && line.contains('"')) {
            let words = line.split_whitespace().filter(|word| !word.starts_with("PATH="));
            let mut words = words.map(|word| word.trim_matches('"').to_owned());
            commands.push(Self { program: words.next().unwrap(), args: words.collect() });
        }
        assert!(!commands.is_empty(), "no command in: {text}");
        commands
    }

    /// The program's name, without a directory or a version.
    fn tool(&self) -> &str {
        let name = Path::new(&self.program).file_name().unwrap().to_str().unwrap();
        name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '-')
    }

    /// The arguments but for the output and the temporary inputs, with `P` for LLVM's prefix.
    fn comparable_args(&self, prefix: &str) -> Vec<String> {
        let temporaries = prefix.replace("/llvm", "/tmp/");
        let mut comparable = Vec::new();
        let mut rest = self.args.iter();
        while let Some(arg) = rest.next() {
            if arg == "-o" {
                rest.next();
            } else if arg == "-L" {
                comparable.push(format!("-L{}", rest.next().unwrap()));
            } else if arg != "input.o" && arg != "image" && !arg.starts_with(&temporaries) {
                comparable.push(arg.clone());
            }
        }
        comparable.iter().map(|arg| arg.replace("/bin/../", "/").replace(prefix, "P")).collect()
    }
}

/// Each difference as `TOOL + ARGUMENT` for what only we pass, or `TOOL - ARGUMENT` for what only
/// clang does. A sign alone stands for the whole command.
pub fn differences(ours: &[Command], clangs: &[Command], prefix: &str) -> Vec<String> {
    let tools: BTreeSet<&str> = ours.iter().chain(clangs).map(Command::tool).collect();

    let mut differences = Vec::new();
    for tool in tools {
        let args_in = |commands: &[Command]| {
            let command = commands.iter().find(|command| command.tool() == tool)?;
            Some(command.comparable_args(prefix))
        };
        match (args_in(ours), args_in(clangs)) {
            (Some(our_args), Some(clangs_args)) => {
                for difference in argument_differences(&our_args, &clangs_args) {
                    differences.push(format!("{tool} {difference}"));
                }
            }
            (Some(_), None) => differences.push(format!("{tool} +")),
            (None, _) => differences.push(format!("{tool} -")),
        }
    }
    differences
}

fn argument_differences(ours: &[String], clangs: &[String]) -> Vec<String> {
    let mut differences = Vec::new();
    for arg in ours.iter().filter(|arg| !clangs.contains(arg)) {
        differences.push(format!("+ {arg}"));
    }
    for arg in clangs.iter().filter(|arg| !ours.contains(arg)) {
        differences.push(format!("- {arg}"));
    }

    if shared_directories(ours, clangs) != shared_directories(clangs, ours) {
        differences.push("has the library directories in another order".into());
    }
    differences
}

/// The `-L` options of `args` that `other` has too, each where it first occurs.
fn shared_directories<'a>(args: &'a [String], other: &[String]) -> Vec<&'a String> {
    let mut directories = Vec::new();
    for arg in args {
        if arg.starts_with("-L") && other.contains(arg) && !directories.contains(&arg) {
            directories.push(arg);
        }
    }
    directories
}
