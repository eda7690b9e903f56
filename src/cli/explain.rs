//! `offlink explain`: the plan of a link, which is not run.

use crate::args::{ExplainFormat, Invocation, Role};
use crate::sys::environment::Environment;
use crate::sys::scheduler::Scheduler;
use anyhow::Result;
use std::ffi::OsString;

/// Say what a link would do with each image and why, without doing it
///
/// The arguments are those of the linker wrapper or of a linker; `clang -###` prints them.
/// In a real link, -Wl,--wrapper-explain says the same.
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "LINK-ARGS"
    )]
    args: Vec<OsString>,
}

impl Args {
    pub fn run(self, environment: &Environment) -> Result<()> {
        let scheduler = Scheduler::from_environment(environment);
        let invocation = Invocation::parse(Role::Linker("ld".into()), self.args, environment)?;
        let explanation = crate::link::explain(&invocation, environment, &scheduler)?;

        let format = if self.json { ExplainFormat::Json } else { ExplainFormat::Text };
        super::print(explanation.render(format))
    }
}
