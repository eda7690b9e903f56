//! Reads what `backend::pieces` needs to divide a link: the libraries, and each input's call graph.

use super::{libraries, reads};
use crate::args::Options;
use crate::backend::amdgpu::is_thin;
use crate::backend::pieces::{self, Division, Module, Policy};
use crate::backend::{self, Backend, DeviceInput, DeviceLink, LibraryDirs};
use crate::cache::{Cache, Key, KeyBuilder};
use crate::format::Magic;
use crate::format::bitcode::{Outline, References};
use crate::graph::Plan;
use crate::sys::diagnostic::Diagnostic;
use crate::sys::scheduler::Scheduler;
use crate::target::Target;
use anyhow::Result;
use std::ffi::OsString;

/// Smaller bitcode is read sooner than an entry of the cache is.
const MIN_CACHED_SIZE: usize = 32 << 10;

/// A target whose link has been tried in parts: in pieces, or as LTO and then ptxas.
pub struct FailedSplit {
    pub target: Target,
    pub had_pieces: bool,
    pub why: String,
}

pub struct Divider<'a> {
    pub scheduler: &'a Scheduler,
    /// The division will be shown to the user.
    pub explains: bool,
    policy: Policy,
    is_incremental: bool,
    cache: Option<&'a Cache>,
    failed: &'a [FailedSplit],
}

impl<'a> Divider<'a> {
    pub fn new(
        options: &Options,
        cache: Option<&'a Cache>,
        scheduler: &'a Scheduler,
        failed: &'a [FailedSplit],
    ) -> Self {
        let cache = cache.filter(|_| !options.dry_run);
        let is_incremental = options.incremental && options.pieces != Policy::Never;
        let policy = if is_incremental { Policy::Always } else { options.pieces };
        Self {
            scheduler,
            explains: options.explain.is_some(),
            policy,
            is_incremental,
            cache,
            failed,
        }
    }

    /// `None` if there is no LTO to divide. If the link is split, the members that it needs of the
    /// libraries among `user_args` have become inputs of `link`.
    pub(super) fn divide(
        &self,
        plan: &mut Plan,
        link: &mut DeviceLink,
        backend: Backend,
        user_args: &[OsString],
        library_dirs: &LibraryDirs,
    ) -> Result<Option<Division>> {
        if !matches!(backend, Backend::Amdgpu | Backend::Nvptx) || !link.has_input(Magic::Bitcode) {
            return Ok(None);
        }
        if let Some(why) = self.why_not_to_try(link) {
            return Ok(Some(Division::whole(why)));
        }
        if backend == Backend::Nvptx || !link.linker_args.may_have_bitcode {
            return Ok(Some(self.divide_inputs(link, backend)));
        }

        // lld reads libraries itself, but here their call graphs are needed too.
        let mut full = link.clone();
        let other_args = match libraries::add_to_inputs(
            &mut full,
            user_args,
            library_dirs,
            None,
            self.scheduler,
        ) {
            Ok(other_args) => other_args,
            Err(why) => return Ok(Some(Division::whole(format!("{why:#}")))),
        };
        full.linker_args =
            reads::linker_args(plan, &other_args, &link.target, library_dirs, self.scheduler)?;

        let division = self.divide_inputs(&full, backend);
        if division.is_split() {
            *link = full;
        }
        Ok(Some(division))
    }

    /// A user who asks for an incremental link hears if it is none. One file needs no dividing, and
    /// lld caches ThinLTO's modules.
    pub(super) fn warning(&self, link: &DeviceLink, division: &Division) -> Option<Diagnostic> {
        let why = division.why_whole.as_ref()?;
        if !self.is_incremental || link.inputs.len() == 1 || link.inputs.iter().any(is_thin) {
            return None;
        }
        Some(Diagnostic::warning(format!(
            "the link for {} cannot be incremental: {why}",
            link.target
        )))
    }

    pub(super) fn failure_of(&self, target: &Target) -> Option<&FailedSplit> {
        self.failed.iter().find(|failed| failed.target == *target)
    }

    fn why_not_to_try(&self, link: &DeviceLink) -> Option<String> {
        if let Some(failed) = self.failure_of(&link.target) {
            return Some(format!("its pieces failed: {}", failed.why));
        }
        match self.policy {
            Policy::Never => Some("pieces are turned off".into()),
            _ if link.inputs.len() == 1 => Some("it has only one file".into()),
            Policy::Auto | Policy::Always => None,
        }
    }

    fn divide_inputs(&self, link: &DeviceLink, backend: Backend) -> Division {
        if self.policy == Policy::Auto && pieces::is_too_small(link) {
            return Division::whole(pieces::TOO_SMALL);
        }
        let mut obstacle = pieces::obstacle(link);
        if obstacle.is_none() && backend == Backend::Nvptx {
            obstacle = backend::nvptx::pieces::obstacle(link);
        }
        if let Some(why) = obstacle {
            return Division::whole(why);
        }

        let results = self.scheduler.map_large(&link.inputs, |input| self.read_module(input));
        let mut modules = Vec::new();
        for (input, result) in link.inputs.iter().zip(results) {
            match result {
                Ok(module) => modules.push(module),
                Err(why) => return Division::whole(format!("in {}, {why}", input.origin)),
            }
        }
        pieces::divide(link, &modules, self.policy, self.explains)
    }

    fn read_module(&self, input: &DeviceInput) -> Result<Module> {
        let outline = Outline::parse(&input.bytes)?;
        let references = self.references(&input.bytes, &outline)?;
        Ok(Module { outline: outline.into(), references })
    }

    fn references(&self, bitcode: &[u8], outline: &Outline) -> Result<References> {
        let Some((cache, key)) = self.cache_and_key(bitcode) else {
            return Ok(References::parse(bitcode, outline)?);
        };
        if let Some(entry) = cache.get(key)
            && let Ok(references) = serde_json::from_slice(&entry.data)
        {
            return Ok(references);
        }

        let references = References::parse(bitcode, outline)?;
        let _ = cache.put(key, &[], &serde_json::to_vec(&references)?.into());
        Ok(references)
    }

    fn cache_and_key(&self, bitcode: &[u8]) -> Option<(&Cache, Key)> {
        let cache = self.cache.filter(|_| bitcode.len() >= MIN_CACHED_SIZE)?;
        let mut key = KeyBuilder::new("call graph");
        key.key(cache.tools.key_of_own_build().ok()?);
        key.bytes(bitcode);
        Some((cache, key.finish()))
    }
}
