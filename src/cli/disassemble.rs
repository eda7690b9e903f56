//! `offlink disassemble`: shows one kernel, by its vendor's disassembler.

use super::selection::Selection;
use super::{print, with_files};
use crate::fatbin::{Format, Image};
use crate::files::{InputFile, Source};
use crate::format::nvidia::{cubin, ptx};
use crate::format::spirv;
use crate::format::symbols::{demangle, qualified_name};
use crate::survey::ImageClass;
use crate::sys::blob::Blob;
use crate::sys::command::Command;
use crate::sys::environment::Environment;
use crate::sys::rope::Rope;
use crate::sys::runner::Runner;
use crate::sys::scratch::Scratch;
use crate::sys::workers::Workers;
use crate::sys::{escape, joined, report, signals};
use crate::toolchain::{Cuda, Llvm};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;

const MAX_CANDIDATES_SHOWN: usize = 10;

/// Show the code of one kernel, for each target that has it
#[derive(clap::Args)]
pub struct Args {
    /// Its symbol, or its name in the source with or without the parameters
    #[arg(long, value_name = "NAME")]
    kernel: String,
    #[command(flatten)]
    selection: Selection,
    /// The CUDA toolkit whose nvdisasm to use
    #[arg(long, value_name = "DIR")]
    cuda_path: Option<PathBuf>,
    /// Files, directories and Python wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// A kernel that has the name, and the image that it is in.
struct Match<'a> {
    file: &'a InputFile,
    image: Image<'static>,
    symbol: String,
}

struct Disassembler<'a> {
    llvm: Llvm<'a>,
    cuda: Cuda<'a>,
    runner: Runner<'a>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        with_files(environment, |transaction, workers| {
            let sources = Source::open_all(&self.files, transaction)?;
            let matches = self.find(&sources, workers)?;
            transaction.check_inputs()?;
            workers.hide_progress();
            self.show(&matches, environment, workers)
        })
    }

    fn find<'a>(&self, sources: &'a [Source], workers: &Workers) -> Result<Vec<Match<'a>>> {
        let images = self.selection.images(sources, workers)?;
        let matches = workers.try_map(images, |(file, image)| {
            let symbols = self.symbols_in(&image, workers);
            let symbols = symbols.with_context(|| file.describe(&image.0))?;
            Ok(symbols
                .into_iter()
                .map(|symbol| Match { file, image: image.clone(), symbol })
                .collect())
        })?;
        let matches: Vec<Match> = matches.into_iter().flat_map(|found: Vec<_>| found).collect();

        let kernel = &self.kernel;
        let names: BTreeSet<_> =
            matches.iter().map(|found| demangle(found.symbol.as_bytes())).collect();
        ensure!(
            !names.is_empty(),
            "no kernel is named {kernel}; `offlink inspect --kernels` lists those that there are"
        );
        ensure!(
            names.len() == 1,
            "{kernel} names several kernels; choose one of {}",
            report::list(names.iter().map(|name| format!("'{name}'")), MAX_CANDIDATES_SHOWN)
        );
        Ok(matches)
    }

    fn symbols_in(&self, image: &Image, workers: &Workers) -> Result<Vec<String>> {
        let kernels = image.loaded(&workers.spool)?.kernels()?;
        image.0.data.release();

        let symbols = kernels.into_iter().map(|kernel| kernel.name);
        Ok(symbols.filter(|symbol| is_named(symbol, &self.kernel)).collect())
    }

    fn show(&self, matches: &[Match], environment: &Environment, workers: &Workers) -> Result<()> {
        signals::watch()?;
        let scratch = Scratch::new(environment.temporary_directory(), "image".as_ref())?;
        let llvm_bin = crate::args::from_environment(environment)?.llvm_bin;
        let disassembler = Disassembler {
            llvm: Llvm::new(environment, llvm_bin, None, None),
            cuda: Cuda::new(environment, self.cuda_path.clone()),
            runner: Runner { environment, scratch: &scratch, dry_run: false, verbose: false },
        };

        for Match { file, image, symbol } in matches {
            let image = image.loaded(&workers.spool)?;
            let code = disassembler.code(image.load(&workers.spool)?, image.format()?, symbol);
            let code = code.with_context(|| file.describe(&image.0))?;

            let name = demangle(symbol.as_bytes());
            let class = ImageClass::of(&image.0.label);
            let heading = format!("// {name} for {class}, in {}", file.name(image.member()));
            print(
                [escape::one_line(&heading).as_bytes(), b"\n", code.trim_ascii(), b"\n\n"].concat(),
            )?;
        }
        Ok(())
    }
}

/// Whether `name` is `symbol`, or `void blas::gemm<64>(int*)`, `blas::gemm<64>` or `blas::gemm`.
fn is_named(symbol: &str, name: &str) -> bool {
    if symbol == name {
        return true;
    }

    let qualified = qualified_name(symbol.as_bytes());
    let template = qualified.split('<').next().unwrap_or_default();
    if !name.contains(template) {
        return false;
    }
    name == template || name == qualified || name == demangle(symbol.as_bytes())
}

impl Disassembler<'_> {
    fn code(&self, image: Blob, format: Format, symbol: &str) -> Result<Vec<u8>> {
        const GONE: &str = "the kernel is no longer there";
        let name = symbol.as_bytes();

        match format {
            Format::Elf => {
                let mut objdump = Command::new(self.llvm.tool("llvm-objdump")?);
                objdump.arg(joined("--disassemble-symbols=", symbol));
                let text = self.run(objdump, image)?;

                // What comes before the kernel's label names our temporary file.
                Ok(text.split_once_str(":\n\n").map_or(&text[..], |(_, code)| code).into())
            }
            Format::Bitcode => {
                let mut extract = Command::new(self.llvm.tool("llvm-extract")?);
                extract.args(["-S", "-o", "-", &format!("--func={symbol}")]);
                self.run(extract, image)
            }
            Format::Cubin => {
                let kernels = cubin::kernels(&image)?;
                let kernel = kernels.iter().find(|kernel| kernel.name == name).context(GONE)?;
                let mut nvdisasm = Command::new(self.cuda.tool("nvdisasm")?);
                nvdisasm.args(["--print-code", "--cuda-function-index"]);
                nvdisasm.arg(kernel.symbol.to_string());
                self.run(nvdisasm, image)
            }
            Format::Ptx => {
                let kernels = ptx::kernels(&image);
                Ok(kernels.iter().find(|kernel| kernel.name == name).context(GONE)?.text.into())
            }
            Format::Spirv => {
                let kernels = spirv::kernels(&image)?;
                let kernel = kernels.iter().find(|kernel| kernel.name == name).context(GONE)?;
                let functions = kernel.functions.clone();
                let mut spirv_dis = Command::new(self.llvm.companion("spirv-dis", "spirv-tools")?);
                spirv_dis.args(["--raw-id", "--no-indent"]);
                Ok(spirv_functions(&self.run(spirv_dis, image)?, &functions))
            }
            Format::LtoIr | Format::Unknown => bail!("no tool disassembles this format"),
        }
    }

    /// Gives `command` a file that holds `image`, and returns what it prints.
    fn run(&self, mut command: Command, image: Blob) -> Result<Vec<u8>> {
        let path = self.runner.scratch.file("bin");
        Rope::from(image).save(&path)?;
        command.arg(path);

        let output =
            self.runner.capture(&command, Stdio::null())?.context("this is not a dry run")?;
        report::raw(&output.stderr);
        command.check(output.status)?;
        Ok(output.stdout)
    }
}

/// The definitions of the functions with these `ids`, from spirv-dis's text of a whole module.
fn spirv_functions(module: &[u8], ids: &[u32]) -> Vec<u8> {
    let mut text = Vec::new();
    for id in ids {
        let Some(start) = module.find(format!("\n%{id} = OpFunction ")) else { continue };
        for line in module[start..].lines_with_terminator() {
            text.extend(line);
            if line.starts_with(b"OpFunctionEnd") {
                break;
            }
        }
    }
    text
}
