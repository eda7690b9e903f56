use super::*;
use crate::args::ArchiveRule;
use crate::inputs::test_files::{TestDirectory, TestObject};
use crate::sys::diagnostic::Severity;

/// The inputs of a command line, and the live objects that are predicted for them.
struct TestSelection<'a> {
    dir: &'a TestDirectory,
    inputs: Inputs,
    live_objects: LiveObjects,
    requested: Vec<Arch>,
}

impl<'a> TestSelection<'a> {
    fn new(dir: &'a TestDirectory, command_line: &str) -> Self {
        Self::with_rule(dir, command_line, ArchiveRule::Needed)
    }

    fn with_rule(dir: &'a TestDirectory, command_line: &str, rule: ArchiveRule) -> Self {
        let line = dir.command_line(command_line);
        let inputs = dir.find(command_line).unwrap();
        let live_objects = predict_live_objects(&inputs, &line, None, rule, &Scheduler::fixed(1));
        Self { dir, inputs, live_objects, requested: Vec::new() }
    }

    fn requesting(mut self, arch: &str) -> Self {
        self.requested.push(Arch::new(arch));
        self
    }

    fn select(&self) -> Result<Selection<'_>> {
        let Self { inputs, live_objects, requested, .. } = self;
        let sources = LibrarySources { device_linker: &Default::default(), host_dirs: &[] };
        let groups =
            group_by_target(inputs, live_objects, requested, sources, &Scheduler::fixed(1))?;
        Selection::new(inputs, live_objects.clone(), groups, None)
    }

    /// "OBJECT: REASON" for each live object.
    fn live(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (&id, reason) in &self.live_objects {
            let line = format!("{}: {}", self.inputs.objects[id], reason.describe(&self.inputs));
            lines.push(self.dir.shorten(line));
        }
        lines
    }

    /// "TARGET = OBJECT OBJECT" for each group.
    fn groups(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for group in self.select().unwrap().groups {
            let mut line = format!("{} =", group.target);
            for selected in &group.images {
                line += &format!(" {}", self.inputs.objects[selected.object]);
            }
            lines.push(self.dir.shorten(line));
        }
        lines
    }

    fn warnings(&self) -> Vec<String> {
        let selection = self.select().unwrap();
        let mut warnings = warnings(&selection, &self.inputs, &self.requested);
        warnings.extend(expected_losses(&selection, &self.inputs));
        assert!(warnings.iter().all(|warning| warning.severity == Severity::StrictWarning));
        warnings.iter().map(|warning| self.dir.shorten(&warning.message)).collect()
    }

    fn error(&self) -> String {
        self.dir.shorten(self.select().err().unwrap())
    }
}

fn built_for(archs: &[&str]) -> TestObject {
    TestObject::new().built_for(archs)
}

fn with_code(arch: &str, code: TestObject) -> TestObject {
    TestObject::new().with_image(OffloadKind::Hip, arch, code)
}

/// `main.o`, which is built for `gfx90a`, and `k.a`, of whose two members it needs one.
fn program_and_library(library_archs: &[&str]) -> TestDirectory {
    let dir = TestDirectory::new();
    dir.object("main.o", built_for(&["gfx90a"]).needs("used"));
    let used = built_for(library_archs).defines("used");
    dir.archive("k.a", &[("used.o", used), ("unused.o", built_for(library_archs))]);
    dir
}

mod live_objects {
    use super::*;

    #[test]
    fn named_objects_and_extracted_members_are_live() {
        let dir = program_and_library(&["gfx90a"]);
        dir.object("plain.o", TestObject::new());

        let live = TestSelection::new(&dir, "DIR/main.o DIR/plain.o DIR/k.a").live();
        assert_eq!(live, ["main.o: named on the line", "k.a(used.o): main.o needs used"]);
    }

    #[test]
    fn every_member_is_live_if_an_input_is_unreadable() {
        let dir = program_and_library(&["gfx90a"]);

        let live = TestSelection::new(&dir, "DIR/main.o -labsent DIR/k.a").live();
        assert_eq!(live[2], "k.a(unused.o): kept in doubt: cannot find -labsent");
    }

    #[test]
    fn every_member_is_live_on_request() {
        let dir = program_and_library(&["gfx90a"]);

        let live = TestSelection::with_rule(&dir, "DIR/k.a", ArchiveRule::All).live();
        assert_eq!(live[1], "k.a(unused.o): --wrapper-archives=all");

        let live = TestSelection::new(&dir, "--whole-archive DIR/k.a").live();
        assert_eq!(live[1], "k.a(unused.o): its whole archive is linked");
    }

    #[test]
    fn the_grouping_follows_the_set_that_it_is_given() {
        let dir = program_and_library(&["gfx90a"]);
        let mut link = TestSelection::new(&dir, "DIR/main.o DIR/k.a");

        let reason = link.live_objects.remove(&1).unwrap();
        link.live_objects.insert(2, reason);
        assert_eq!(link.groups(), ["gfx90a = main.o k.a(unused.o)"]);
    }
}

mod grouping {
    use super::*;

    #[test]
    fn a_wider_library_adds_only_the_targets_that_are_asked_for() {
        let dir = program_and_library(&["gfx908", "gfx90a", "gfx942"]);
        let link = TestSelection::new(&dir, "DIR/main.o DIR/k.a");
        assert_eq!(link.groups(), ["gfx90a = main.o k.a(used.o)"]);

        let groups = link.requesting("gfx942").groups();
        assert_eq!(groups, ["gfx942 = k.a(used.o)", "gfx90a = main.o k.a(used.o)"]);
    }

    #[test]
    fn members_alone_decide_the_targets_if_no_named_object_has_any() {
        let dir = program_and_library(&["gfx908", "gfx942"]);

        let groups = TestSelection::new(&dir, "-u used DIR/k.a").groups();
        assert_eq!(groups, ["gfx942 = k.a(used.o)", "gfx908 = k.a(used.o)"]);
    }

    #[test]
    fn a_member_may_make_the_programs_target_more_specific() {
        let dir = program_and_library(&["gfx90a:xnack+", "gfx942"]);

        let groups = TestSelection::new(&dir, "DIR/main.o DIR/k.a").groups();
        assert_eq!(groups, ["gfx90a:xnack+ = main.o k.a(used.o)"]);
    }

    #[test]
    fn target_ids_merge_whatever_their_order() {
        let dir = TestDirectory::new();
        dir.object("a.o", built_for(&["gfx90a:xnack+"]));
        dir.object("b.o", built_for(&["gfx90a:sramecc+"]));
        dir.object("c.o", built_for(&["generic"]));

        let groups = TestSelection::new(&dir, "DIR/a.o DIR/b.o DIR/c.o").groups();
        assert_eq!(groups, ["gfx90a:sramecc+:xnack+ = a.o b.o c.o"]);
        let groups = TestSelection::new(&dir, "DIR/c.o DIR/b.o DIR/a.o").groups();
        assert_eq!(groups, ["gfx90a:sramecc+:xnack+ = c.o b.o a.o"]);
    }

    #[test]
    fn of_two_builds_of_the_same_code_the_more_specific_is_selected() {
        let dir = TestDirectory::new();
        let object = with_code("gfx90a", TestObject::new().defines("f"))
            .with_image(OffloadKind::Hip, "gfx90a:xnack+", TestObject::new().defines("f"))
            .with_image(OffloadKind::Hip, "gfx90a", TestObject::new().defines("other_source"));
        dir.object("a.o", object);
        let link = TestSelection::new(&dir, "DIR/a.o");

        let group = &link.select().unwrap().groups[0];
        let targets: Vec<_> =
            group.images.iter().map(|selected| selected.image.target.to_string()).collect();
        assert_eq!(targets, ["gfx90a:xnack+", "gfx90a"]);
    }

    #[test]
    fn device_code_brings_in_members_that_the_host_does_not_need() {
        let dir = TestDirectory::new();
        dir.object("main.o", with_code("gfx90a", TestObject::new().needs("f")));
        let members = [
            ("g.o", with_code("gfx90a", TestObject::new().defines("g"))),
            ("f.o", with_code("gfx90a", TestObject::new().defines("f").needs("g"))),
            ("again.o", with_code("gfx90a", TestObject::new().defines("f"))),
        ];
        dir.archive("k.a", &members);

        let link = TestSelection::new(&dir, "DIR/main.o DIR/k.a");
        assert_eq!(link.live().len(), 1);
        assert_eq!(link.groups(), ["gfx90a = main.o k.a(g.o) k.a(f.o)"]);
    }

    #[test]
    fn sycl_is_not_linked_with_other_languages() {
        let dir = TestDirectory::new();
        dir.object("a.o", built_for(&["gfx90a"]));
        let sycl = TestObject::new().with_image(OffloadKind::Sycl, "gfx90a", TestObject::new());
        dir.object("b.o", sycl);

        let error = TestSelection::new(&dir, "DIR/a.o DIR/b.o").error();
        assert!(error.starts_with("b.o has SYCL code and a.o has "), "{error}");
    }
}

mod llvm_versions {
    use super::*;

    #[test]
    fn the_entries_decide_the_version_and_must_agree() {
        let dir = TestDirectory::new();
        dir.object("old.o", built_for(&["gfx90a"]).with_llvm_19_kernel("f"));
        dir.object("new.o", built_for(&["gfx90a"]).with_kernel("g"));

        let link = TestSelection::new(&dir, "DIR/old.o");
        assert_eq!(link.select().unwrap().llvm_version, LlvmVersion(19));

        let error = TestSelection::new(&dir, "DIR/old.o DIR/new.o").error();
        let expected = "old.o is from LLVM 19, but new.o is from LLVM 21 or later;";
        assert!(error.starts_with(expected), "{error}");
    }
}

mod warning_values {
    use super::*;

    #[test]
    fn a_kernel_gets_one_warning_for_all_the_targets_that_lack_it() {
        let dir = TestDirectory::new();
        dir.object("a.o", built_for(&["gfx908", "gfx90a", "gfx942"]));
        dir.object("b.o", built_for(&["gfx90a"]).with_kernel("_Z4fillv"));

        assert_eq!(
            TestSelection::new(&dir, "DIR/a.o DIR/b.o").warnings(),
            ["b.o was not built for gfx942, gfx908, so its kernel fill() cannot be launched there"]
        );
    }

    #[test]
    fn a_kernel_that_another_object_supplies_gets_none() {
        let dir = TestDirectory::new();
        dir.object("a.o", built_for(&["gfx90a", "gfx942"]).with_kernel("instance"));
        dir.object("b.o", built_for(&["gfx90a"]).with_kernel("instance"));

        assert!(TestSelection::new(&dir, "DIR/a.o DIR/b.o").warnings().is_empty());
    }

    #[test]
    fn a_kernel_without_any_image_gets_one() {
        let dir = TestDirectory::new();
        dir.object("a.o", TestObject::new().with_kernel("f"));

        let warnings = TestSelection::new(&dir, "DIR/a.o").warnings();
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].starts_with("a.o was not built for any device"), "{warnings:?}");
    }

    #[test]
    fn a_requested_architecture_that_no_input_has_gets_one() {
        let dir = TestDirectory::new();
        dir.object("a.o", built_for(&["gfx9-generic"]));

        let link = TestSelection::new(&dir, "DIR/a.o").requesting("gfx906").requesting("gfx942");
        assert_eq!(
            link.warnings(),
            ["the link asks for gfx942, but the inputs have device code only for gfx9-generic"]
        );
    }
}
