//! `offlink::prune`, as a program that uses the library calls it.

mod common;

use common::{OFFLINK, Workspace, fixture, has_tools};
use offlink::{Error, PruneOptions, prune, read};

#[test]
fn the_library_writes_what_the_command_does() {
    if !has_tools(&["clang"]) {
        return;
    }
    let work = Workspace::new();
    let flags = "-shared -fPIC -g -nogpuinc -nogpulib -no-hip-rt -DNAME=fill -o full.so";
    let source = fixture("hip/kernel.hip");
    work.run("clang", flags.split(' ').chain(["--offload-arch=gfx90a,gfx1100", &source]));
    let command = "prune --keep gfx90a,gfx942 --strip-debug --compress full.so -o small.so";
    work.run(OFFLINK, command.split(' '));
    let full = work.read("full.so");

    let mut options = PruneOptions::new();
    let pruned = prune(&full, options.keep("gfx90a").keep("gfx942").strip_debug().compress(3));
    let pruned = pruned.unwrap();

    assert!(pruned.bytes == work.read("small.so") && pruned.bytes.len() < full.len());
    assert_eq!(read(&pruned.bytes).unwrap()[0].arch(), "gfx90a");
    assert_eq!(pruned.removed_images, 1);
    assert_eq!(pruned.gpus_with_gaps, ["gfx942"]);

    assert!(prune(&full, &PruneOptions::new()).unwrap().bytes == full);
    assert!(matches!(prune(&full, PruneOptions::new().keep("sm_90")), Err(Error::Unsupported(_))));
}
