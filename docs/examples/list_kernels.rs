//! Prints every kernel in the given files: `list_kernels librocrand.so`.

fn main() -> anyhow::Result<()> {
    for path in std::env::args_os().skip(1) {
        for image in offlink::read(&std::fs::read(path)?)? {
            for kernel in image.kernels()? {
                println!("{} {}", image.arch(), kernel.demangled());
            }
        }
    }
    Ok(())
}
