//! A job while a back end fills it in.

use super::flags::Flags;
use super::{Context, Form, Job, Member, Reads, Staged};
use crate::args::Options;
use crate::format::Magic;
use crate::select::Group;
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::joined;
use crate::sys::scratch::sanitized_file_name;
use crate::target::Target;
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Draft<'a> {
    pub context: &'a Context<'a>,
    pub options: &'a Options,
    pub target: &'a Target,
    pub flags: Flags,
    /// The values of `--device-linker`.
    pub linker_args: Vec<OsString>,
    /// The images, until the back end stages them.
    pub members: Vec<Member>,
    pub notices: Vec<String>,
    pub job: Job,
}

impl<'a> Draft<'a> {
    pub fn new(context: &'a Context, group: &'a Group, stem: PathBuf) -> Result<Self> {
        let (options, target) = (&context.invocation.options, &group.target);
        let member = |origin: String, bytes| Member { origin, bytes, needs_summary: false };
        let picks = group.images.iter();
        let mut members: Vec<_> = picks
            .map(|pick| {
                member(context.inputs.objects[pick.object].to_string(), pick.image.bytes.clone())
            })
            .collect();
        let triple = target.triple.text();
        let selectors: Vec<_> =
            group.kinds.iter().map(|kind| format!("{kind}-{triple}-{}", target.arch)).collect();
        for library in options
            .bitcode_libraries
            .iter()
            .filter(|l| l.selector == triple || selectors.contains(&l.selector))
        {
            members.push(member(library.path.display().to_string(), Blob::open(&library.path)?));
        }
        let job = Job {
            target: target.clone(),
            kinds: group.kinds.clone(),
            objects: group.images.iter().map(|pick| pick.object).collect(),
            files: Vec::new(),
            commands: Vec::new(),
            output: joined(&stem, ".img").into(),
            stem,
            reads: Reads::Known { files: Vec::new(), tools: Vec::new() },
            ends_in_lld: false,
            thin_cache: None,
            converter: None,
        };
        let (flags, linker_args) =
            (Flags::new(options, &target.triple), options.device_linker.for_triple(&target.triple));
        Ok(Self { context, options, target, flags, linker_args, members, notices: Vec::new(), job })
    }

    pub fn has(&self, magic: Magic) -> bool {
        self.members.iter().any(|member| Magic::of(&member.bytes) == magic)
    }

    pub fn has_only(&self, magic: Magic) -> bool {
        self.members.iter().all(|member| Magic::of(&member.bytes) == magic)
    }

    /// Whether the result is to stay bitcode, for OpenMP's JIT.
    pub fn embeds_bitcode(&self) -> bool {
        self.options.embed_bitcode && self.has(Magic::Bitcode)
    }

    /// A file of this job.
    pub fn file(&self, suffix: &str) -> PathBuf {
        joined(&self.job.stem, format!(".{suffix}")).into()
    }

    pub fn llvm_tool(&self, name: &str) -> Result<Command> {
        Ok(Command::new(self.context.toolchain.llvm.tool(name)?))
    }

    /// Stages each image as a file of its own, and returns the paths.
    pub fn stage_files(&mut self, extension: impl Fn(Magic) -> &'static str) -> Vec<PathBuf> {
        let first = self.job.files.len();
        for (index, member) in std::mem::take(&mut self.members).into_iter().enumerate() {
            // Files that are kept are for people, who want to know whose they are.
            let whose = match self.context.scratch.is_kept() {
                true => format!(
                    "-{}",
                    sanitized_file_name(Path::new(&member.origin))
                        .trim_end_matches('_')
                        .trim_end_matches(".o")
                ),
                false => String::new(),
            };
            let path =
                self.file(&format!("{index}{whose}.{}", extension(Magic::of(&member.bytes))));
            self.job.files.push(Staged { path, form: Form::Plain, members: vec![member] });
        }
        self.job.files[first..].iter().map(|file| file.path.clone()).collect()
    }

    /// Stages the images for an ELF linker, and returns its arguments. One archive costs far
    /// less than a file per image.
    pub fn stage_for_linker(&mut self) -> Vec<OsString> {
        if self.context.scratch.is_kept() {
            return self.stage_files(|_| "o").into_iter().map(OsString::from).collect();
        }
        let (path, members) = (self.file("a"), std::mem::take(&mut self.members));
        self.job.files.push(Staged { path: path.clone(), form: Form::Archive, members });
        vec!["--whole-archive".into(), path.into(), "--no-whole-archive".into()]
    }

    /// The arguments that carry `--device-linker` and LLVM's options to a linker that does LTO.
    pub fn lto_linker_args(&self) -> Vec<OsString> {
        let llvm_options =
            self.flags.llvm_options.iter().map(|option| joined("-plugin-opt=", option));
        self.linker_args.iter().cloned().chain(llvm_options).collect()
    }

    /// Leaves the link to clang as upstream does: `driver_args` are clang's, `linker_args` are
    /// the linker's, and the user's `--device-compiler` flags come last.
    pub fn through_clang(
        &mut self,
        driver_args: &[OsString],
        linker_args: &[OsString],
    ) -> Result<()> {
        let Target { triple, arch } = self.target;
        // Reports such as -fsave-optimization-record's belong beside the user's output.
        let beside_output =
            joined(self.context.invocation.line.output(), format!(".{}.{arch}.img.", triple.cpu()));
        let command = (self
            .llvm_tool("clang")?
            .arg("--no-default-config")
            .output(&self.job.output))
        .args(["-dumpdir".into(), beside_output, format!("--target={}", triple.text()).into()])
        .args(driver_args)
        .args(linker_args.iter().flat_map(|arg| ["-Xlinker".as_ref(), arg.as_os_str()]))
        .args(&self.flags.given);
        self.job.commands.push(command);
        self.job.reads =
            Reads::Unknown("clang may read files that the command does not name".into());
        Ok(())
    }
}
