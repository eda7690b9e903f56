//! No import points to a later stage, or from beneath to above.

use std::path::Path;

/// Each may use only those before it.
#[rustfmt::skip]
const LAYERS: &[&str] = &[
    "target", "format", "sys", "toolchain", "cache", "container", "graph", "exec", "backend",
    "args", "inputs", "select", "plan", "device", "package", "register", "host",
    "explain", "link", "rewrite", "fatbin", "capi", "cli", "fuzzing", "lib",
];

/// The path within `src`, the layer's position and the text of each source file.
fn sources() -> Vec<(String, usize, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = glob::Pattern::escape(root.to_str().unwrap()) + "/**/*.rs";
    let source = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        let layer = name.split(['/', '.']).next().unwrap().replace("main", "lib");
        let position = LAYERS.iter().position(|known| *known == layer).expect(&name);
        (name, position, std::fs::read_to_string(path).unwrap())
    };
    let all: Vec<_> = glob::glob(&pattern).unwrap().flatten().map(source).collect();
    assert!(all.len() > LAYERS.len());
    all
}

#[test]
fn imports_point_backwards() {
    for (name, position, text) in sources() {
        assert!(!text.contains("crate::{"), "{name} hides its imports from this test");
        for later in &LAYERS[position + 1..] {
            assert!(!text.contains(&format!("crate::{later}")), "{name} uses {later}");
        }
    }
}

#[test]
fn formats_do_no_input_or_output() {
    for (name, _, text) in sources().iter().filter(|(name, ..)| name.starts_with("format/")) {
        for module in ["std::fs", "std::process", "std::env"] {
            assert!(!text.contains(module), "{name} uses {module}");
        }
    }
}

#[test]
fn unsafe_code_stays_at_the_edges() {
    let allowed =
        ["capi/mod.rs", "sys/blob.rs", "sys/jobs.rs", "sys/scheduler.rs", "sys/signals.rs"];
    for (name, _, text) in sources() {
        let has_unsafe_code = text.contains("allow(unsafe_code");
        assert!(!has_unsafe_code || allowed.contains(&name.as_str()), "{name} has unsafe code");
    }
}
