//! The arguments that HIP's old driver gives `lld` and `clang-offload-bundler`. Only the forms that
//! the driver writes are understood, since any other command goes to the real tool.

use crate::sys::path_from;
use bstr::ByteSlice;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// `-flavor gnu OPTION... -o OUTPUT INPUT... [--no-whole-archive]`, from `constructLldCommand` in
/// clang's `HIPAMD.cpp`.
pub struct LldArgs {
    pub options: Vec<OsString>,
    pub output: PathBuf,
    pub inputs: Vec<PathBuf>,
}

/// A command that bundles objects or code objects, or that unbundles an object or an archive.
#[derive(Default)]
pub struct BundlerArgs {
    pub unbundles: bool,
    pub is_for_archive: bool,
    pub allows_missing: bool,
    /// Each goes with the input at its position or, when unbundling, with the output.
    pub ids: Vec<String>,
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    pub has_other_options: bool,
}

impl LldArgs {
    pub fn parse(args: &[OsString]) -> Option<Self> {
        let args = args.strip_prefix(&["-flavor".into(), "gnu".into()])?;
        let args = args.strip_suffix(&["--no-whole-archive".into()]).unwrap_or(args);

        let (options, rest) = args.split_at(args.iter().rposition(|arg| arg == "-o")?);
        let [_, output, inputs @ ..] = rest else { return None };
        if inputs.iter().any(|input| input.as_bytes().starts_with(b"-")) {
            return None;
        }

        Some(Self {
            options: options.to_vec(),
            output: output.into(),
            inputs: inputs.iter().map(PathBuf::from).collect(),
        })
    }

    /// Whether lld is to leave files that are named after its output.
    pub fn saves_temporaries(&self) -> bool {
        self.options.iter().any(|option| option.as_bytes().ends_with(b"save-temps"))
    }
}

impl BundlerArgs {
    pub fn parse(args: &[OsString]) -> Self {
        let mut parsed = Self::default();
        for arg in args {
            let arg = arg.as_bytes();
            match arg.split_once_str("=").unwrap_or((arg, b"")) {
                (b"-unbundle", b"") => parsed.unbundles = true,
                (b"-allow-missing-bundles", b"") => parsed.allows_missing = true,
                (b"-type", kind @ (b"o" | b"a")) => parsed.is_for_archive = kind == b"a",
                (b"-input", path) => parsed.inputs.push(path_from(path).into()),
                (b"-output", path) => parsed.outputs.push(path_from(path).into()),
                (b"-targets", ids) => {
                    parsed.ids.extend(ids.to_str_lossy().split(',').map(String::from));
                }
                _ => parsed.has_other_options = true,
            }
        }
        parsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_inputs_of_lld_follow_its_output() {
        let args = words("-flavor gnu -shared --whole-archive -o out a.o b.a --no-whole-archive");
        let lld = LldArgs::parse(&args).unwrap();

        assert_eq!(lld.options, ["-shared", "--whole-archive"]);
        assert_eq!(lld.output, PathBuf::from("out"));
        assert_eq!(lld.inputs, [PathBuf::from("a.o"), PathBuf::from("b.a")]);
    }

    #[test]
    fn another_form_of_lld_is_not_understood() {
        for line in
            ["--version", "-flavor link -o out a.o", "-flavor gnu -o", "-flavor gnu -o a -lc"]
        {
            assert!(LldArgs::parse(&words(line)).is_none(), "{line}");
        }
    }

    #[test]
    fn the_bundler_may_be_given_a_name_with_any_sign() {
        let bundler = BundlerArgs::parse(&words("-type=o -targets=a,b -input=x=1,2.o -unbundle"));

        assert_eq!(bundler.ids, ["a", "b"]);
        assert_eq!(bundler.inputs, [PathBuf::from("x=1,2.o")]);
        assert!(bundler.unbundles && !bundler.has_other_options);
        assert!(BundlerArgs::parse(&words("-type=bc")).has_other_options);
    }
}
