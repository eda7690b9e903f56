//! Makes a plan of the commands that HIP's old driver has chosen for lld. They need no back end, only
//! types for their arguments and the user's names for their inputs.

use super::reads;
use crate::args::LldArgs;
use crate::backend::LibraryDirs;
use crate::format::Magic;
use crate::format::archive::{self, Place};
use crate::graph::{Arg, Artifact, ArtifactId, Plan, ToolRun};
use crate::sys::blob::Blob;
use crate::sys::command::ResponseStyle;
use crate::sys::scheduler::Scheduler;
use crate::sys::scratch::sanitize;
use crate::target::Target;
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use std::path::{Path, PathBuf};

/// One GPU's link.
pub struct HipDriverLink {
    pub target: Target,
    pub lld: LldArgs,
    /// The user's file that each input of `lld` was taken from.
    pub sources: Vec<PathBuf>,
}

/// The plan has a goal for each of `links`, in their order.
pub fn for_hip_driver(links: &[HipDriverLink], lld: &Path, scheduler: &Scheduler) -> Result<Plan> {
    let mut plan = Plan::default();
    for link in links {
        let name = sanitize(&link.target.to_string());

        let mut run = ToolRun::new(lld);
        // An lld that has no flavour yet may not look into a response file.
        run.response_style = ResponseStyle::Unsupported;
        run.texts(["-flavor", "gnu"]);
        run.arg(Arg::Threads);

        let no_dirs = LibraryDirs::default();
        let options =
            reads::linker_args(&mut plan, &link.lld.options, &link.target, &no_dirs, scheduler)?;
        run.args(options.args);
        run.dash_o();
        run.inputs(add_inputs(&mut plan, link, &name)?);

        let image = plan.add_run(run, options.reads, format!("{name}.img"));
        plan.add_goal(link.target.to_string(), image);
    }
    Ok(plan)
}

fn add_inputs(plan: &mut Plan, link: &HipDriverLink, name: &str) -> Result<Vec<ArtifactId>> {
    let mut inputs = Vec::new();
    for (path, source) in link.lld.inputs.iter().zip(&link.sources) {
        let bytes = Blob::open(path)?;
        let name = format!("{name}.{}", inputs.len());
        let source = source.display().to_string();

        // An object without code for this GPU gives an empty file, which need not be in the key.
        // But lld wants at least one input.
        if Magic::of(&bytes) == Magic::Archive {
            inputs.push(add_archive(plan, &bytes, &name, &source).context(source)?);
        } else if !bytes.is_empty() || inputs.is_empty() {
            inputs.push(plan.add_bytes(format!("{name}.o"), bytes, source));
        }
    }
    Ok(inputs)
}

/// The archive is put together again from its members, so that a message can name one of them.
fn add_archive(plan: &mut Plan, bytes: &Blob, name: &str, source: &str) -> Result<ArtifactId> {
    let mut members = Vec::new();
    for member in archive::parse(bytes)? {
        let Place::Inline(range) = member.place else { bail!("a member lies in another file") };
        let contents = bytes.share(&bytes[range.start as usize..range.end as usize]);

        // The bundler calls the code of `k.o` `k-hip-TRIPLE-GPU.bc`.
        let origin = match member.name.rsplit_once_str("-hip-") {
            Some((stem, _)) => format!("{source}({}.o)", stem.as_bstr()),
            None => format!("{source}({})", member.name.as_bstr()),
        };
        members.push(plan.add_bytes(format!("{name}.{}.o", members.len()), contents, origin));
    }
    Ok(plan.add(Artifact::Archive { name: format!("{name}.a"), members, has_index: false }))
}
