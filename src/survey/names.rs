//! The names by which people know kernels.

use super::FileSurvey;
use crate::format::symbols;
use crate::sys::workers::Workers;
use foldhash::{HashMap, HashSet};

/// The names of a survey's kernels, by their symbols. A symbol comes once for each GPU, but is
/// demangled only once.
pub struct Names<'a> {
    by_symbol: HashMap<&'a str, String>,
}

impl<'a> Names<'a> {
    /// Names in full, as the source has them.
    pub fn demangled(files: &[&'a FileSurvey], workers: &Workers) -> Self {
        Self::new(files, workers, symbols::demangle)
    }

    /// The names of templates, such as `blas::gemm<>`. Any other kernel is a template to itself.
    pub fn templates(files: &[&'a FileSurvey], workers: &Workers) -> Self {
        Self::new(files, workers, template)
    }

    /// Names that stay the same when a file is compiled again, or somewhere else.
    pub fn stable(files: &[&'a FileSurvey], workers: &Workers) -> Self {
        Self::new(files, workers, stable_name)
    }

    fn new(files: &[&'a FileSurvey], workers: &Workers, name_of: fn(&[u8]) -> String) -> Self {
        let mut symbols = HashSet::default();
        for image in files.iter().flat_map(|file| &file.images) {
            symbols.extend(image.kernels.iter().map(|kernel| kernel.name.as_str()));
        }

        let symbols = Vec::from_iter(symbols);
        let names = workers.map(&symbols, |symbol| name_of(symbol.as_bytes()));
        Self { by_symbol: symbols.into_iter().zip(names).collect() }
    }

    /// `symbol` must be that of one of the survey's kernels.
    pub fn of(&self, symbol: &str) -> &str {
        &self.by_symbol[symbol]
    }
}

fn template(symbol: &[u8]) -> String {
    let name = symbols::qualified_name(&without_build_id(symbol));

    // A kernel is never an operator, so its first angle bracket opens a list of arguments.
    match name.split_once('<') {
        Some((template, _)) => format!("{template}<>"),
        None => name,
    }
}

fn stable_name(symbol: &[u8]) -> String {
    symbols::demangle(&without_build_id(symbol))
}

/// Removes what a compiler adds to make a symbol unique, which depends on where the source lies.
fn without_build_id(symbol: &[u8]) -> Vec<u8> {
    let symbol = String::from_utf8_lossy(symbol);
    let stable = without_openmp_ids(&symbol)
        .or_else(|| without_nvcc_prefix(&symbol))
        .unwrap_or_else(|| without_clang_suffix(&symbol));
    stable.into_bytes()
}

/// `__omp_offloading_DEVICE_INODE_FUNCTION_lLINE`
fn without_openmp_ids(symbol: &str) -> Option<String> {
    let rest = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
    Some(format!("__omp_offloading_{rest}"))
}

/// `__nv_static_LENGTH_ID_SYMBOL`, for a static kernel in separate compilation.
fn without_nvcc_prefix(symbol: &str) -> Option<String> {
    let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
    let original = rest.get(length.parse().ok()?..)?.strip_prefix('_')?;
    Some(original.into())
}

/// `SYMBOL.intern.HASH` in HIP and `SYMBOL__intern__HASH` in CUDA, for the same.
fn without_clang_suffix(symbol: &str) -> String {
    let parts = symbol.split_once(".intern.").or_else(|| symbol.split_once("__intern__"));
    parts.map_or(symbol, |(original, _)| original).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_share_their_template() {
        assert_eq!(template(b"_ZN4blas4gemmIfLi64EEEvPT_"), "blas::gemm<>");
        assert_eq!(template(b"_ZN4blas4gemmISt4pairIiiELi8EEEvPT_"), "blas::gemm<>");
        assert_eq!(template(b"_ZN12_GLOBAL__N_14fillEPi"), "(anonymous namespace)::fill");
        assert_eq!(template(b"_ZTSN3mkl6SplineIfEE"), "mkl::Spline<>");
        assert_eq!(template(b"fill"), "fill");
    }

    #[test]
    fn a_stable_name_has_nothing_of_the_build() {
        assert_eq!(stable_name(b"__omp_offloading_fe00_1a2b_main_l7"), "__omp_offloading_main_l7");
        assert_eq!(stable_name(b"_ZL4fillPi.intern.9f3c"), "fill(int*)");
        assert_eq!(stable_name(b"_ZL4fillPi__intern__9f3c"), "fill(int*)");
        assert_eq!(
            stable_name(b"__nv_static_25__24cd36b3_4_s_cu_c8c8693c__Z4fillPi"),
            "fill(int*)"
        );
    }
}
