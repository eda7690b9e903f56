//! PTX, NVIDIA's assembly language, as far as listing it goes.

use bstr::ByteSlice;

/// PTX names its target within this many bytes, after a comment and its version.
const HEADER_SIZE: usize = 4096;

/// The text, without the zeros that end and pad it in a fatbinary.
pub fn text(payload: &[u8]) -> &[u8] {
    let length = payload.rfind_not_byteset([0]).map_or(0, |last| last + 1);
    &payload[..length]
}

/// The architecture that `.target` names, or `None` if `bytes` are not PTX.
pub fn arch(bytes: &[u8]) -> Option<&str> {
    let header = &bytes[..bytes.len().min(HEADER_SIZE)];
    let (_, rest) = header.split_once_str(".target")?;
    let name = rest.fields_with(|c| c.is_whitespace() || c == ',').next()?;
    name.to_str().ok().filter(|name| name.starts_with("sm_"))
}

/// PTX declares a kernel as `.entry NAME(PARAMETERS)`.
pub fn kernels(ptx: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for rest in ptx.split_str(".entry ").skip(1) {
        let end = rest.find_byteset("( \n").unwrap_or(rest.len());
        names.push(&rest[..end]);
    }
    names
}
