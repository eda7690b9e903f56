//! A web page that shows a survey as a treemap: file, GPU, template, kernel.
//!
//! The page needs no other file. Names reach it only as JSON, which its script sets as text.

use super::{FileSurvey, ImageSurvey, Names};
use foldhash::HashMap;
use serde::Serialize;
use std::collections::BTreeMap;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

/// What an image has besides its kernels' code.
const DEBUG_INFORMATION: &str = "debug information";
const REMAINDER: &str = "data, metadata and other functions";

#[derive(Serialize)]
struct PageData<'a> {
    names: Vec<&'a str>,
    files: Vec<Tile>,
}

/// `name` is an index in the list of names, since a long one comes once for each GPU.
#[derive(Serialize)]
#[serde(untagged)]
enum Tile {
    Group { name: usize, children: Vec<Tile> },
    Kernel { name: usize, size: u64 },
    Remainder { name: usize, remainder: u64 },
}

struct Builder<'a> {
    demangled: &'a Names<'a>,
    templates: &'a Names<'a>,
    names: Vec<String>,
    indices: HashMap<String, usize>,
}

pub fn page(files: &[&FileSurvey], demangled: &Names, templates: &Names) -> String {
    let mut builder =
        Builder { demangled, templates, names: Vec::new(), indices: HashMap::default() };
    let files = files.iter().map(|file| builder.file(file)).collect();
    let data = PageData { names: builder.names.iter().map(String::as_str).collect(), files };

    // Within a script element, only `<` can start anything that ends it.
    let json = serde_json::to_string(&data).expect("the data has only strings and numbers");
    let json = json.replace('<', "\\u003c");

    // The data goes in last, so that no name can be taken for a placeholder.
    PAGE.replace("@STYLE@", STYLE).replace("@SCRIPT@", SCRIPT).replace("@DATA@", &json)
}

impl Builder<'_> {
    fn file(&mut self, survey: &FileSurvey) -> Tile {
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        for image in &survey.images {
            by_class.entry(&image.class).or_default().push(image);
        }

        let mut children = Vec::new();
        for (class, images) in by_class {
            let name = self.index_of(&class.to_string());
            children.push(Tile::Group { name, children: self.templates_of(&images) });
        }
        Tile::Group { name: self.index_of(&survey.file.name(None)), children }
    }

    fn templates_of(&mut self, images: &[&ImageSurvey]) -> Vec<Tile> {
        let debug_size = images.iter().map(|image| image.debug_size).sum();
        let mut remainder: u64 = images.iter().map(|image| image.size - image.debug_size).sum();
        let mut instances = BTreeMap::<_, Vec<_>>::new();
        for kernel in images.iter().flat_map(|image| &image.kernels) {
            let size = kernel.size.unwrap_or(0);
            remainder = remainder.saturating_sub(size);

            let tile = Tile::Kernel { name: self.index_of(self.demangled.of(&kernel.name)), size };
            instances.entry(self.templates.of(&kernel.name)).or_default().push(tile);
        }

        let mut tiles = vec![Tile::Remainder { name: self.index_of(REMAINDER), remainder }];
        if debug_size > 0 {
            let name = self.index_of(DEBUG_INFORMATION);
            tiles.push(Tile::Remainder { name, remainder: debug_size });
        }
        for (template, children) in instances {
            tiles.push(Tile::Group { name: self.index_of(template), children });
        }
        tiles
    }

    fn index_of(&mut self, name: &str) -> usize {
        if let Some(&index) = self.indices.get(name) {
            return index;
        }
        self.indices.insert(name.into(), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }
}
