//! The rules of `docs/design.md` on which module may use what.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The table of modules in `docs/design.md`, and the crate's root. Each may use only those before it.
#[rustfmt::skip]
const LAYERS: &[&str] = &[
    "target", "format", "ir", "sys", "toolchain", "cache", "container", "graph", "exec", "backend",
    "args", "inputs", "select", "plan", "package", "register", "host", "explain", "link",
    "files", "rewrite", "fatbin", "survey", "capi", "cli", "fuzzing", "lib", "main",
];

/// The text of each source file, by the path of its module, such as `sys::blob`.
type Sources = BTreeMap<String, String>;

fn sources() -> Sources {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = glob::Pattern::escape(root.to_str().unwrap()) + "/**/*.rs";

    let mut sources = Sources::new();
    for path in glob::glob(&pattern).unwrap().flatten() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = name.trim_end_matches(".rs").trim_end_matches("/mod").replace('/', "::");
        sources.insert(module, std::fs::read_to_string(&path).unwrap());
    }
    assert!(sources.len() > LAYERS.len());
    sources
}

/// The modules whose text has any of `patterns`.
fn modules_with(patterns: &[&str]) -> Vec<String> {
    let mut sources = sources();
    sources.retain(|_, text| patterns.iter().any(|pattern| text.contains(pattern)));
    sources.into_keys().collect()
}

/// The full path of each item that `module` imports at its top level.
fn imports(sources: &Sources, module: &str) -> Vec<String> {
    let text = sources[module].replace("\npub use ", "\nuse ");

    let mut paths = Vec::new();
    for rest in text.split("\nuse ").skip(1) {
        let (tree, _) = rest.split_once(';').unwrap();
        let (prefix, items) = tree.split_once('{').unwrap_or(("", tree));
        for item in items.split([',', '}']).filter_map(|item| item.split_whitespace().next()) {
            paths.push(full_path(module, &format!("{prefix}{item}")));
        }
    }
    paths
}

fn full_path(module: &str, path: &str) -> String {
    if let Some(from_root) = path.strip_prefix("crate::") {
        return from_root.into();
    }
    match (path.strip_prefix("super::"), module.rsplit_once("::")) {
        (Some(rest), Some((parent, _))) => full_path(parent, rest),
        _ => format!("{module}::{path}"),
    }
}

/// The module that `path` names, or that defines the item at `path`; `None` for another crate's.
/// Re-exports are followed.
fn defining_module(sources: &Sources, path: &str) -> Option<String> {
    if sources.contains_key(path) {
        return Some(path.into());
    }
    let (parent, item) = path.rsplit_once("::")?;
    if !sources.contains_key(parent) {
        return None;
    }

    let suffix = format!("::{item}");
    match imports(sources, parent).iter().find(|path| path.ends_with(&suffix)) {
        Some(original) if original != path => defining_module(sources, original),
        _ => Some(parent.into()),
    }
}

/// The modules that `module` uses. A file may use the types that its directory's `mod.rs` defines,
/// so the modules around it do not count.
fn dependencies(sources: &Sources, module: &str) -> BTreeSet<String> {
    let paths = imports(sources, module);
    let used = paths.iter().filter_map(|path| defining_module(sources, path));
    used.filter(|used| used != module && !module.starts_with(&format!("{used}::"))).collect()
}

#[test]
fn a_module_uses_only_those_above_it() {
    for (module, text) in sources() {
        assert!(!text.contains("crate::{"), "{module} hides its imports from this test");

        let layer = module.split("::").next().unwrap();
        let position = LAYERS.iter().position(|known| *known == layer).expect(&module);
        for later in &LAYERS[position + 1..] {
            assert!(!text.contains(&format!("crate::{later}")), "{module} uses {later}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let mut graph = BTreeMap::new();
    for module in sources.keys() {
        graph.insert(module.clone(), dependencies(&sources, module));
    }
    assert!(graph["toolchain::linker"].contains("toolchain::search"));

    // Take away each module that uses no remaining one, or that none uses. Only circles stay.
    loop {
        let before = graph.clone();
        graph.retain(|module, used| {
            let uses_any = used.iter().any(|used| before.contains_key(used));
            uses_any && before.values().any(|used| used.contains(module))
        });
        if graph.len() == before.len() {
            break;
        }
    }
    assert!(graph.is_empty(), "these are in a circle: {:?}", graph.keys());
}

#[test]
fn formats_do_no_input_or_output() {
    for module in modules_with(&["std::fs", "std::process", "std::env"]) {
        assert!(!module.starts_with("format"), "{module} reaches the operating system");
    }
}

#[test]
fn one_module_reads_the_environment() {
    let readers = ["env::var", "env::home_dir", "env::temp_dir", "use std::env", "which::which("];
    assert_eq!(modules_with(&readers), ["sys::environment"]);
}

#[test]
fn unsafe_code_stays_at_the_edges() {
    let edges = ["capi", "format::pod", "sys::blob", "sys::scheduler", "sys::signals"];
    assert_eq!(modules_with(&["allow(unsafe_code"]), edges);
}
