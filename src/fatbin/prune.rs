//! Makes a file's device code smaller.

use super::{Error, Result};
use crate::container::hip::Compression;
use crate::container::{self, Data};
use crate::rewrite::prune::{Keep, Pruner};
use crate::sys::blob::Blob;
use crate::sys::workers::Workers;

/// What [`prune`] should do. By default it does nothing.
#[derive(Clone, Debug, Default)]
pub struct PruneOptions {
    gpus: Vec<String>,
    strip_debug: bool,
    compression_level: Option<i32>,
}

/// The result of [`prune`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pruned {
    /// The new file.
    pub bytes: Vec<u8>,
    /// How many images it lacks.
    pub removed_images: usize,
    /// The GPUs for which at least one fat binary has no code, as it had none before.
    pub gpus_with_gaps: Vec<String>,
}

impl PruneOptions {
    /// Options that keep every image as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only what `gpu` would load, and what those of other calls would. `gpu` is a target ID
    /// such as `gfx90a` or `sm_90`, or `compute_90` for PTX.
    pub fn keep(&mut self, gpu: &str) -> &mut Self {
        self.gpus.push(gpu.into());
        self
    }

    /// Removes the debug information of AMD code objects, and of OpenMP's images for a CPU.
    pub fn strip_debug(&mut self) -> &mut Self {
        self.strip_debug = true;
        self
    }

    /// Compresses HIP bundles and NVIDIA's images with zstd at `level`; 3 is usual.
    pub fn compress(&mut self, level: i32) -> &mut Self {
        self.compression_level = Some(level);
        self
    }

    fn pruner(&self) -> Result<Pruner> {
        let mut keep = Vec::new();
        for name in &self.gpus {
            let not_a_gpu = || Error::Unsupported(format!("'{name}' is not a GPU"));
            keep.push(Keep::parse(name).ok_or_else(not_a_gpu)?);
        }

        let level = self.compression_level;
        let compression = level.map(|_| Compression { level, version: None });
        Ok(Pruner { keep, strip_debug: self.strip_debug, compression })
    }
}

/// Writes an object, an archive, a program, a shared library or a fat binary again with less
/// device code, as `offlink prune` does. The result has been read back and compared.
///
/// It is [`Error::Unsupported`] if the file cannot be rewritten safely, or if none of the GPUs
/// could load any of its code.
pub fn prune(bytes: &[u8], options: &PruneOptions) -> Result<Pruned> {
    let pruner = options.pruner()?;
    let tree =
        container::parse(Data::Shared(bytes.to_vec().into())).map_err(Error::from_container)?;
    let decision = pruner.decide(&tree);

    let removed_images = decision.edits.dropped.len();
    if removed_images > 0 && decision.service.iter().all(|service| service.best_path.is_none()) {
        let gpus = options.gpus.join(", ");
        return Err(Error::Unsupported(format!(
            "there is no code for {gpus}, so nothing would be left"
        )));
    }

    let mut gpus_with_gaps = Vec::new();
    for (gpu, service) in options.gpus.iter().zip(&decision.service) {
        if service.best_path.is_none() || !service.gaps.is_empty() {
            gpus_with_gaps.push(gpu.clone());
        }
    }

    let workers = Workers::in_memory();
    let rebuilt = container::rebuild(&tree, &decision.edits, &workers);
    let Some(rebuilt) = rebuilt.map_err(Error::from_container)? else {
        return Ok(Pruned { bytes: bytes.into(), removed_images, gpus_with_gaps });
    };

    let result = Blob::from(rebuilt.contents.to_vec());
    container::verify(&tree, &decision.edits, result.clone(), &workers)
        .map_err(Error::from_container)?;
    Ok(Pruned { bytes: result.to_vec(), removed_images, gpus_with_gaps })
}
