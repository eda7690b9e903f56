//! What a prune has done, for people and as JSON.

use crate::cli::size;
use crate::container::Rebuilt;
use crate::files::InputFile;
use crate::format::linked_elf::PAGE_SIZE;
use crate::format::symbols::demangle;
use crate::rewrite::prune::Keep;
use crate::sys::report;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// How many files a warning names.
const MAX_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Outcome {
    pub output: String,
    gpus: Vec<String>,
    pub files: Vec<FileOutcome>,
    /// Those that concern no one file.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// SPIR-V was kept for a GPU that has no code of its own.
    #[serde(skip)]
    pub could_lower: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct FileOutcome {
    pub file: String,
    pub size: u64,
    pub new_size: u64,
    pub images: usize,
    pub removed_images: usize,
    /// As the removed images were stored.
    pub removed_size: u64,
    /// As stored, of the images among its data, which stay.
    pub embedded_size: u64,
    pub gaps: Vec<Gap>,
    /// Why the file was left as it is.
    pub refusal: Option<String>,
    #[serde(skip)]
    pub stranded: u64,
}

/// The fat binaries of a file that have no code for a GPU.
#[derive(Clone, Serialize)]
pub struct Gap {
    pub gpu: String,
    pub fat_binaries: usize,
    /// This and `kernels` are those of the first.
    pub member: Option<String>,
    pub kernels: Vec<String>,
}

impl Outcome {
    pub fn new(output: &Path, keep: &[Keep]) -> Self {
        let gpus = keep.iter().map(Keep::to_string).collect();
        Self {
            output: output.display().to_string(),
            gpus,
            files: Vec::new(),
            warnings: Vec::new(),
            could_lower: false,
        }
    }

    pub fn summary(&self) -> String {
        let images: usize = self.files.iter().map(|file| file.images).sum();
        let removed: usize = self.files.iter().map(|file| file.removed_images).sum();
        let removed_size = size(self.files.iter().map(|file| file.removed_size).sum());
        let before = size(self.files.iter().map(|file| file.size).sum());
        let after = size(self.files.iter().map(|file| file.new_size).sum());
        format!("removed {removed} of {images} images, {removed_size}; {before} became {after}")
    }

    pub fn warn(&self) {
        for warning in &self.warnings {
            report::warning(warning);
        }
        if self.could_lower {
            report::note(
                "SPIR-V is kept, and is compiled at the first launch; --lower compiles it now",
            );
        }

        // A package may have thousands of bare code objects, and each has the same reason.
        let mut refused = BTreeMap::<_, Vec<_>>::new();
        for file in &self.files {
            file.warn();
            if let Some(why) = &file.refusal {
                refused.entry(why).or_default().push(&file.file);
            }
        }
        for (why, files) in refused {
            let subject = if files.len() == 1 { "it is" } else { "they are" };
            let files = report::list(files, MAX_NAMED);
            report::warning(format!("{files}: {why}; {subject} left whole"));
        }
    }
}

impl FileOutcome {
    pub fn unchanged(input: &InputFile) -> Self {
        Self { file: input.name(None), size: input.size, new_size: input.size, ..Self::default() }
    }

    pub fn refused(input: &InputFile, why: String) -> Self {
        Self { refusal: Some(why), ..Self::unchanged(input) }
    }

    pub fn set_result(&mut self, rebuilt: &Rebuilt) {
        self.new_size = rebuilt.contents.len();
        self.stranded = rebuilt.stranded;
    }

    fn warn(&self) {
        let file = &self.file;
        for gap in &self.gaps {
            report::warning(format!("{file} {}", gap.describe()));
        }

        if self.embedded_size > 0 {
            let embedded = size(self.embedded_size);
            report::warning(format!(
                "{file} has {embedded} of device code among its data, which cannot be pruned"
            ));
        }
        // Any linked file may keep up to a page of free space, so that much deserves no warning.
        if self.stranded > PAGE_SIZE {
            let stranded = size(self.stranded);
            report::warning(format!(
                "{file} has no room for another program header, so {stranded} stay in it as zeros"
            ));
        }
    }
}

impl Gap {
    fn describe(&self) -> String {
        let Self { gpu, fat_binaries, member, kernels } = self;
        let mut text = format!("has no code for {gpu} in {fat_binaries} of its fat binaries");
        if member.is_some() || !kernels.is_empty() {
            text += ", such as that";
        }
        if let Some(member) = member {
            text += &format!(" of {member}");
        }
        if !kernels.is_empty() {
            let names = kernels.iter().map(|name| demangle(name.as_bytes()));
            text += &format!(" with {}", report::list(names, 1));
        }
        text
    }
}
