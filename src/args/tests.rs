use super::*;
use crate::target::Target;
use std::path::Path;

fn split(text: &str) -> Vec<OsString> {
    text.split(' ').map(OsString::from).collect()
}

fn try_parse(text: &str, variables: &[(&str, &str)]) -> Result<Invocation> {
    let environment = Environment::with_variables(variables);
    Invocation::parse(Role::Linker("ld".into()), split(text), &environment)
}

fn parse(text: &str) -> Invocation {
    try_parse(text, &[]).unwrap()
}

fn error(text: &str, variables: &[(&str, &str)]) -> String {
    format!("{:#}", try_parse(text, variables).err().unwrap())
}

fn file(name: &str, flags: InputFlags) -> InputArg {
    InputArg::File(name.into(), flags)
}

const PLAIN: InputFlags = InputFlags { whole_archive: false, static_only: false, as_needed: false };
const WHOLE: InputFlags = InputFlags { whole_archive: true, ..PLAIN };

mod own_options {
    use super::*;

    #[test]
    fn ours_are_taken_out_and_the_rest_stays_in_order() {
        let invocation = parse("-pie --wrapper-jobs=3 a.o -compress --unknown=1 -lc");

        assert_eq!(invocation.options.jobs, Some(3));
        assert!(invocation.options.compress);
        assert_eq!(invocation.line.args, split("-pie a.o --unknown=1 -lc"));
        assert_eq!(invocation.untouched, None);
    }

    #[test]
    fn a_longer_name_or_a_linkers_value_is_not_ours() {
        let text = "--compress-debug-sections=zlib -soname --dry-run";
        let invocation = parse(text);

        assert!(!invocation.options.compress);
        assert!(!invocation.options.dry_run);
        assert_eq!(invocation.untouched, Some(split(text)));
    }

    #[test]
    fn only_the_wrapper_keeps_save_temps_and_mllvm_for_itself() {
        let linker = parse("--save-temps -mllvm -x");
        assert!(linker.options.save_temps);
        assert_eq!(linker.line.args, split("--save-temps -mllvm -x"));
        assert!(linker.options.llvm_options.is_empty());

        let wrapper = parse("--linker-path=ld --save-temps -mllvm -x");
        assert_eq!(wrapper.role, Role::Wrapper);
        assert_eq!(wrapper.line.args, split("-mllvm -x"));
        assert_eq!(wrapper.options.llvm_options, ["-x"]);
    }

    #[test]
    fn a_device_argument_is_for_the_triple_before_its_sign() {
        let options = parse(
            "--device-linker=amdgcn=-a --device-linker=nvptx64-nvidia-cuda=-b \
             --device-linker=--defsym=c=d --device-linker==-e",
        )
        .options;

        let for_amd = options.device_linker.for_target(&Target::new("amdgcn-amd-amdhsa", ""));
        assert_eq!(for_amd, ["-a", "--defsym=c=d", "-e"]);
    }

    #[test]
    fn an_option_wins_over_its_variable() {
        let variables =
            [("OFFLINK_JOBS", "2"), ("OFFLINK_CACHE_DIR", "cache"), ("OFFLINK_STRICT", " Yes")];

        let options = try_parse("a.o", &variables).unwrap().options;
        assert_eq!(options.jobs, Some(2));
        assert_eq!(options.cache_dir, Some("cache".into()));
        assert!(options.strict);

        let options =
            try_parse("--wrapper-jobs=5 --wrapper-cache-dir=", &variables).unwrap().options;
        assert_eq!(options.jobs, Some(5));
        assert_eq!(options.cache_dir, None);
    }

    #[test]
    fn a_bad_value_is_reported_with_its_option_or_variable() {
        assert_eq!(
            error("--wrapper-archives=some", &[]),
            "invalid --wrapper-archives=some: expected needed or all"
        );
        assert_eq!(
            error("a.o", &[("OFFLINK_STRICT", "maybe")]),
            "invalid OFFLINK_STRICT: 'maybe' is neither 1 nor 0"
        );
    }
}

mod response_files {
    use super::*;

    fn write(directory: &Path, name: &str, text: &str) -> OsString {
        let path = directory.join(name);
        std::fs::write(&path, text).unwrap();
        crate::sys::joined("@", path)
    }

    #[test]
    fn they_are_expanded_in_place_and_may_nest() {
        let directory = tempfile::tempdir().unwrap();
        let inner = write(directory.path(), "inner", "'b c.o'\r\n\r\n");
        let outer = write(directory.path(), "outer", &format!("a.o \"{}\" d.o", inner.display()));

        let expanded = expand_response_files(&[outer, "e.o".into()]).unwrap();
        assert_eq!(expanded, ["a.o", "b c.o", "d.o", "e.o"]);
    }

    #[test]
    fn one_that_does_not_exist_is_left_for_the_linker() {
        assert_eq!(expand_response_files(&split("@/no/such/file")).unwrap(), ["@/no/such/file"]);
    }

    #[test]
    fn one_that_includes_itself_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("loop");
        let arg = write(directory.path(), "loop", &format!("\"@{}\"", path.display()));

        let error = expand_response_files(&[arg]).unwrap_err().to_string();
        assert!(error.contains("loop: response files include themselves"), "{error}");
    }
}

mod gnu_syntax {
    use super::*;

    #[test]
    fn flags_hold_until_they_are_changed_or_popped() {
        let line = parse("a.a --push-state --whole-archive -Bstatic -lb --pop-state c.a").line;

        let library = InputArg::Library("b".into(), InputFlags { static_only: true, ..WHOLE });
        assert_eq!(line.input_args, [file("a.a", PLAIN), library, file("c.a", PLAIN)]);
    }

    #[test]
    fn a_value_may_be_attached_or_follow() {
        let line = parse("-ua -u b --undefined=c -undefined d").line;
        assert_eq!(line.symbols.undefined, [b"a", b"b", b"c", b"d"]);
    }

    #[test]
    fn an_option_of_gnu_ld_may_be_abbreviated_if_that_is_unambiguous() {
        assert_eq!(parse("--whole-arch a.a").line.input_args, [file("a.a", WHOLE)]);
        assert_eq!(parse("-wh a.a --no-wh b.a").line.input_args[1], file("b.a", PLAIN));
        assert_eq!(
            parse("--start --end").line.input_args,
            [InputArg::StartGroup, InputArg::EndGroup]
        );
        assert_eq!(parse("--undef=a -undef b --req c").line.symbols.undefined, [b"a", b"b", b"c"]);
        assert_eq!(parse("--no- a.a").line.input_args, [file("a.a", PLAIN)]);
    }

    #[test]
    fn a_whole_name_or_a_short_option_is_no_abbreviation() {
        let line = parse("--trace a.o -export-dynamic b.o -w c.o -ent -library-p").line;

        let library = InputArg::Library("ibrary-p".into(), PLAIN);
        let expected = [file("a.o", PLAIN), file("b.o", PLAIN), file("c.o", PLAIN), library];
        assert_eq!(line.input_args, expected);
        assert_eq!(line.symbols.entry.unwrap(), b"nt");
    }

    #[test]
    fn a_long_switch_with_one_dash_is_no_short_option() {
        let switches =
            "-allow-multiple-definition -long-plt -use-android-relr-tags -mmap-output-file";
        let line = parse(&format!("-Bstatic {switches} a.a -b binary -build-id data")).line;

        assert_eq!(line.input_args, [file("a.a", InputFlags { static_only: true, ..PLAIN })]);
        assert_eq!(line.symbols, Default::default());
        assert_eq!(line.emulation, None);
    }

    #[test]
    fn binary_data_is_no_input() {
        let line = parse("-b binary data.txt -ldata --format=elf64-x86-64 a.o").line;
        assert_eq!(line.input_args, [file("a.o", PLAIN)]);
    }
}

mod coff_syntax {
    use super::*;

    #[test]
    fn the_linker_and_the_host_decide_the_syntax() {
        assert_eq!(parse("--linker-path=/bin/lld-link-22").line.syntax, Syntax::Coff);
        assert_eq!(parse("--host-triple=x86_64-pc-windows-msvc").line.syntax, Syntax::Coff);

        let on_linux = parse("--linker-path=link --host-triple=x86_64-pc-linux-gnu");
        assert_eq!(on_linux.line.syntax, Syntax::Gnu);
    }

    #[test]
    fn options_have_any_case_and_differ_from_absolute_paths() {
        let line = parse("--linker-path=lld-link /nologo /OUT:app.exe /tmp/a.obj -Include:f").line;

        assert_eq!(line.output(), "app.exe");
        assert_eq!(line.insertion_point(), 2);
        assert_eq!(line.input_args, [file("/tmp/a.obj", PLAIN)]);
        assert_eq!(line.symbols.undefined[0], b"f");
    }

    #[test]
    fn default_libraries_come_last() {
        let line = parse("--linker-path=lld-link /defaultlib:c /wholearchive:k.lib a.obj").line;
        let expected = [file("k.lib", WHOLE), file("a.obj", PLAIN), file("c.lib", PLAIN)];
        assert_eq!(line.input_args, expected);
    }

    #[test]
    fn a_bare_wholearchive_holds_for_earlier_files_too() {
        let line = parse("--linker-path=lld-link k.lib /wholearchive").line;
        assert_eq!(line.input_args, [file("k.lib", WHOLE)]);
    }

    #[test]
    fn the_lib_variable_is_searched_after_libpath() {
        let line = try_parse("--linker-path=lld-link /libpath:a", &[("LIB", "b;;c")]).unwrap().line;
        assert_eq!(line.search_dirs, ["a", "b", "c"].map(PathBuf::from));
    }
}
