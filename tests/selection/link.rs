//! The files and the arguments of one random link.

use crate::common::{OFFLINK, Workspace};
use crate::objects::{ir_symbols, make_elf, make_ir};
use crate::random::{CommandLine, Input, Object, Symbols};
use std::collections::BTreeSet;

/// lld and mold accept this option too, and only mold needs it.
const LTO_PLUGIN: &str = "-plugin=/usr/lib/llvm-22/lib/LLVMgold.so";

/// The name that stands for a member's own in [`DeviceCode::Kernel`]. All have this length.
pub const TEMPLATE_NAME: &str = "file00";

/// What every archive member holds besides its symbols.
pub enum DeviceCode {
    /// An offload binary whose image is empty.
    Empty(Vec<u8>),
    /// The host IR of a kernel, and of a constructor that runs it.
    Kernel(String),
}

pub struct Link<'a> {
    pub work: Workspace,
    pub members: Vec<String>,
    pub args: Vec<String>,
    device_code: &'a DeviceCode,
    uses_lto: bool,
    file_count: usize,
    archives: Vec<String>,
}

impl<'a> Link<'a> {
    pub fn new(line: &CommandLine, device_code: &'a DeviceCode) -> Self {
        let mut link = Self {
            work: Workspace::new(),
            members: Vec::new(),
            args: Vec::new(),
            device_code,
            uses_lto: line.uses_lto,
            file_count: 0,
            archives: Vec::new(),
        };

        if line.uses_lto {
            link.add_args(&[LTO_PLUGIN]);
        }
        for input in &line.inputs {
            link.add_input(input);
        }
        link.add_args(&["-allow-multiple-definition"]);
        link
    }

    pub fn add_args(&mut self, args: &[&str]) {
        self.args.extend(args.iter().map(ToString::to_string));
    }

    fn add_input(&mut self, input: &Input) {
        match input {
            Input::Object(object) => {
                let object = self.write_object(object, None);
                self.add_args(&[&object]);
            }
            Input::Shared { symbols, as_needed } => {
                let library = self.write_shared_library(symbols);
                if *as_needed {
                    self.add_args(&["--as-needed", &library, "--no-as-needed"]);
                } else {
                    self.add_args(&[&library]);
                }
            }
            Input::Archive { members, whole } => {
                let archive = self.write_archive(members);
                match whole {
                    Some(option) => self.add_args(&[option, &archive, "--no-whole-archive"]),
                    None => self.add_args(&[&archive]),
                }
            }
            Input::Group { archives, by_script } => self.add_group(archives, *by_script),
            Input::FirstArchiveAgain => self.args.extend(self.archives.first().cloned()),
            Input::Option(option) => self.args.extend(option.split(' ').map(String::from)),
            Input::Script { text, is_main } => self.add_script(text, *is_main),
        }
    }

    fn add_group(&mut self, archives: &[Vec<Object>], by_script: bool) {
        let names: Vec<_> = archives.iter().map(|members| self.write_archive(members)).collect();

        // To check the machine of an archive in a script, GNU ld 2.40 shows its first member to the
        // plugin, which then compiles a part of it. That would pass for an extraction.
        if by_script && !self.uses_lto {
            self.add_script(&format!("GROUP({})", names.join(" ")), false);
        } else {
            self.add_args(&["--start-group"]);
            self.args.extend(names);
            self.add_args(&["--end-group"]);
        }
    }

    fn add_script(&mut self, text: &str, is_main: bool) {
        let name = self.next_name() + ".ld";
        self.work.write(&name, text);
        if is_main {
            self.add_args(&["-T"]);
        }
        self.add_args(&[&name]);
    }

    fn next_name(&mut self) -> String {
        self.file_count += 1;
        format!("file{:02}", self.file_count)
    }

    fn write_object(&mut self, object: &Object, device_code: Option<&DeviceCode>) -> String {
        let stem = self.next_name();
        let name = format!("{stem}.o");
        let symbols = &object.symbols;
        let is_bitcode = object.is_bitcode && self.uses_lto;

        let offload_binary = match device_code {
            None => None,
            Some(DeviceCode::Empty(offload_binary)) => Some(offload_binary.as_slice()),
            Some(DeviceCode::Kernel(template)) => {
                let text =
                    template.replace(TEMPLATE_NAME, &stem) + &ir_symbols(symbols, &[], is_bitcode);
                self.compile(&text, is_bitcode, &name);
                return name;
            }
        };
        if is_bitcode {
            self.compile(&make_ir(&name, symbols, offload_binary), true, &name);
        } else {
            self.work.write(&name, make_elf(&name, symbols, offload_binary));
        }
        name
    }

    fn compile(&self, ir: &str, to_bitcode: bool, output: &str) {
        self.work.write("module.ll", ir);
        if to_bitcode {
            self.work.run("llvm-as", ["module.ll", "-o", output]);
        } else {
            let flags = ["-O0", "-filetype=obj", "-relocation-model=pic"];
            self.work.run("llc", flags.into_iter().chain(["module.ll", "-o", output]));
        }
    }

    fn write_shared_library(&mut self, symbols: &Symbols) -> String {
        let object =
            self.write_object(&Object { symbols: symbols.clone(), is_bitcode: false }, None);
        let name = format!("./{}.so", self.next_name());
        self.work.run("ld.bfd", ["-shared", "-znoexecstack", &object, "-o", &name]);
        name
    }

    fn write_archive(&mut self, members: &[Object]) -> String {
        let mut objects = Vec::new();
        for member in members {
            objects.push(self.write_object(member, Some(self.device_code)));
        }

        // Only LLVM's own archiver can index bitcode, but it takes far longer to start.
        let archiver = if self.uses_lto { "llvm-ar" } else { "ar" };
        let name = self.next_name() + ".a";
        let mut args = vec!["rcs", &name];
        args.extend(objects.iter().map(String::as_str));
        self.work.run(archiver, args);

        self.members.extend(objects);
        self.archives.push(name.clone());
        name
    }

    /// The members whose device code offlink predicts that `linker` will extract.
    pub fn predicted_for(&self, linker: &str) -> BTreeSet<String> {
        let linker_path = format!("--linker-path={linker}");
        let mut args = vec!["explain", "--json", "--", &linker_path];
        args.extend(self.args.iter().map(String::as_str));
        selected_members(&self.work.run(OFFLINK, args))
    }
}

/// The archive members that an explanation in JSON lists.
pub fn selected_members(json: &[u8]) -> BTreeSet<String> {
    let explanation: serde_json::Value = serde_json::from_slice(json).unwrap();

    // There is no target if no member is selected.
    let Some(images) = explanation["targets"][0]["images"].as_array() else {
        return BTreeSet::new();
    };
    images.iter().filter_map(|image| image["member"].as_str()).map(String::from).collect()
}
