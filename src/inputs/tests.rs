use super::test_files::{TestDirectory, TestObject};
use super::*;
use ::object::Architecture;

/// The names of the objects that the command line brings into the link.
fn objects(dir: &TestDirectory, command_line: &str) -> Vec<String> {
    let inputs = dir.find(command_line).unwrap();
    assert_eq!(inputs.first_problem(), None);
    inputs.objects.iter().map(|object| dir.shorten(object)).collect()
}

fn library(dir: &TestDirectory, name: &str) {
    dir.archive(name, &[("k.o", TestObject::new())]);
}

#[test]
fn the_first_directory_wins_and_in_it_the_shared_library() {
    let dir = TestDirectory::new();
    library(&dir, "one/libk.a");
    library(&dir, "two/libk.a");
    dir.shared_library("two/libk.so");

    assert_eq!(objects(&dir, "-LDIR/one -LDIR/two -lk"), ["one/libk.a(k.o)"]);
    assert_eq!(objects(&dir, "-lk -LDIR/two -LDIR/one"), ["two/libk.so"]);
}

#[test]
fn a_static_or_relocatable_link_passes_over_shared_libraries() {
    let dir = TestDirectory::new();
    library(&dir, "libk.a");
    dir.shared_library("libk.so");

    assert_eq!(objects(&dir, "-LDIR/ -Bstatic -lk"), ["libk.a(k.o)"]);
    assert_eq!(objects(&dir, "-LDIR/ -lk -r"), ["libk.a(k.o)"]);
    assert_eq!(objects(&dir, "-LDIR/ -Bstatic -l:libk.so"), ["libk.so"]);
}

#[test]
fn a_library_for_another_machine_is_passed_over() {
    let dir = TestDirectory::new();
    dir.object("main.o", TestObject::new());
    dir.archive("arm/libk.a", &[("k.o", TestObject::for_machine(Architecture::Aarch64))]);
    library(&dir, "x86/libk.a");

    let found = objects(&dir, "DIR/main.o -LDIR/arm -LDIR/x86 -lk");
    assert_eq!(found, ["main.o", "x86/libk.a(k.o)"]);
}

#[test]
fn an_archive_is_read_once_and_searched_each_time() {
    let dir = TestDirectory::new();
    library(&dir, "libk.a");

    let inputs = dir.find("DIR/libk.a -LDIR/ --whole-archive -lk").unwrap();
    assert_eq!(inputs.objects.len(), 1);
    assert_eq!(inputs.libraries.len(), 1);
    assert_eq!(inputs.steps, [InputStep::Lazy(0..1), InputStep::WholeArchive(0..1)]);
}

#[test]
fn objects_after_start_lib_are_lazy() {
    let dir = TestDirectory::new();
    dir.object("a.o", TestObject::new());
    dir.object("b.o", TestObject::new());

    let inputs = dir.find("--start-lib DIR/a.o --end-lib DIR/b.o").unwrap();
    let expected =
        [InputStep::StartGroup, InputStep::Lazy(0..1), InputStep::EndGroup, InputStep::Object(1)];
    assert_eq!(inputs.steps, expected);
}

#[test]
fn a_script_adds_files_directories_and_symbols() {
    let dir = TestDirectory::new();
    dir.object("lib/beside.o", TestObject::new());
    dir.shared_library("other/libm.so");
    dir.script(
        "lib/libk.so",
        "SEARCH_DIR(\"DIR/other\")\r\nGROUP(beside.o AS_NEEDED(-lm))\r\nEXTERN(f) ENTRY(go)",
    );

    let inputs = dir.find("-LDIR/lib -lk").unwrap();
    let expected = [
        InputStep::StartGroup,
        InputStep::Object(0),
        InputStep::Shared { id: 1, as_needed: true },
        InputStep::EndGroup,
        InputStep::Symbol(SymbolStatement::Extern(b"f".into()), StatementOrigin::ImplicitScript),
        InputStep::Symbol(SymbolStatement::Entry(b"go".into()), StatementOrigin::ImplicitScript),
    ];
    assert_eq!(inputs.steps, expected);
}

#[test]
fn the_sysroot_counts_for_marked_directories_and_for_scripts_inside_it() {
    let dir = TestDirectory::new();
    library(&dir, "root/usr/lib/libk.a");
    dir.script("root/usr/lib/libinside.so", "INPUT(/usr/lib/libk.a)");
    dir.script("outside", "INPUT(/usr/lib/libk.a)");

    let expected = ["root/usr/lib/libk.a(k.o)"];
    assert_eq!(objects(&dir, "--sysroot=DIR/root -L=/usr/lib -lk"), expected);
    assert_eq!(objects(&dir, "--sysroot=DIR/root -L$SYSROOT/usr/lib -linside"), expected);
    assert!(dir.find("--sysroot=DIR/root DIR/outside").unwrap().objects.is_empty());
}

#[test]
fn a_script_that_includes_itself_is_refused() {
    let dir = TestDirectory::new();
    dir.script("a", "INCLUDE b");
    dir.script("b", "INPUT(a)");

    let error = dir.find("-LDIR/ -T a").err().unwrap();
    assert_eq!(dir.shorten(error), "a: the linker script includes itself");
}

#[test]
fn what_is_missing_or_unreadable_is_noted_and_is_no_error() {
    let dir = TestDirectory::new();
    dir.script("open", "INPUT(a.o");

    let inputs = dir.find("-labsent").unwrap();
    assert_eq!(inputs.unreadable_input().unwrap(), "cannot find -labsent");

    let inputs = dir.find("DIR/open").unwrap();
    assert!(dir.shorten(inputs.unreadable_input().unwrap()).starts_with("open: "));

    // The host link fails without a named file, so it can use no symbols that we have not seen.
    let inputs = dir.find("DIR/absent.o").unwrap();
    assert!(dir.shorten(inputs.first_problem().unwrap()).starts_with("cannot read absent.o: "));
    assert_eq!(inputs.unreadable_input(), None);
}

#[test]
fn a_change_to_any_input_but_the_output_is_an_error() {
    let dir = TestDirectory::new();
    dir.object("a.o", TestObject::new());
    dir.object("b.o", TestObject::new());
    let inputs = dir.find("-r DIR/a.o DIR/b.o -o DIR/a.o").unwrap();

    dir.object("a.o", TestObject::new().defines("longer_than_before"));
    inputs.check_unchanged().unwrap();

    dir.object("b.o", TestObject::new().defines("longer_than_before"));
    assert_eq!(dir.shorten(inputs.check_unchanged().unwrap_err()), "b.o changed during the link");
}
