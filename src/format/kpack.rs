//! What ROCm's kpack leaves in a library whose device code it has moved to `.kpack` files.
//!
//! ```text
//! .hip_fatbin       takes no room in the file
//! .rocm_kpack_ref   a MessagePack map; "kpack_search_paths" lists the files, relative to the
//!                   library, with @GFXARCH@ for the GPU
//! ```

use super::{Result, malformed, message_pack};
use rmpv::ValueRef;

pub const REFERENCE_SECTION: &str = ".rocm_kpack_ref";
/// Of a `.kpack` file.
pub const MAGIC: &[u8] = b"KPAK";

pub fn search_paths(reference: &[u8]) -> Result<Vec<String>> {
    let root = message_pack::parse(reference, "the reference to kpack files")?;
    let Some(ValueRef::Array(paths)) = message_pack::get(&root, "kpack_search_paths") else {
        malformed!("the reference to kpack files names none");
    };
    Ok(paths.iter().filter_map(message_pack::as_text).map(String::from).collect())
}
