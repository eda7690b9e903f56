//! The `offlink` command.

fn main() -> std::process::ExitCode {
    offlink::main()
}
