//! PTX, NVIDIA's assembly language, as far as listing it goes.
//!
//! ```text
//! .version 8.8
//! .target sm_80
//! .visible .entry NAME(PARAMETERS) { BODY }
//! ```

use bstr::ByteSlice;

/// PTX names its target within this many bytes, after a comment and its version.
const HEADER_SIZE: usize = 4096;
const ENTRY: &str = ".entry";

pub struct PtxKernel<'a> {
    pub name: &'a [u8],
    /// From `.entry` to the closing brace.
    pub text: &'a [u8],
}

/// The text, without the zeros that end and pad it in a fatbinary.
pub fn text(payload: &[u8]) -> &[u8] {
    let length = payload.rfind_not_byteset([0]).map_or(0, |last| last + 1);
    &payload[..length]
}

/// The architecture that `.target` names, or `None` if `bytes` are not PTX.
pub fn arch(bytes: &[u8]) -> Option<&str> {
    let mut words = Vec::new();
    for line in bytes[..bytes.len().min(HEADER_SIZE)].lines() {
        let code = line.split_once_str("//").map_or(line, |(code, _)| code);
        words.extend(code.fields_with(|c| c.is_whitespace() || c == ',' || c == '\u{feff}'));
    }

    let [b".version", _, b".target", arch, ..] = words[..] else { return None };
    arch.to_str().ok().filter(|arch| arch.starts_with("sm_"))
}

/// Whether `ptx` has no function and no variable.
pub fn is_empty(ptx: &[u8]) -> bool {
    ![ENTRY, ".func", ".global", ".const"].iter().any(|directive| ptx.contains_str(directive))
}

/// The kernels that `ptx` defines.
pub fn kernels(ptx: &[u8]) -> Vec<PtxKernel<'_>> {
    let mut kernels = Vec::new();
    let mut rest = ptx;
    while let Some(start) = rest.find(ENTRY) {
        let (before, from_entry) = rest.split_at(start);
        rest = &from_entry[ENTRY.len()..];

        let line_before = before.rsplit_once_str("\n").map_or(before, |(_, line)| line);
        if line_before.contains_str("//") || !rest.first().is_some_and(u8::is_ascii_whitespace) {
            continue;
        }

        let text = statement(from_entry);
        rest = &from_entry[text.len()..];
        let name = text.fields_with(|c| c.is_whitespace() || c == '(' || c == '{').nth(1);

        // A kernel that is only declared ends with a semicolon.
        if let Some(name) = name
            && text.ends_with(b"}")
        {
            kernels.push(PtxKernel { name, text });
        }
    }
    kernels
}

/// The start of `text`, up to a semicolon outside braces or to the brace that closes the first.
fn statement(text: &[u8]) -> &[u8] {
    let mut depth = 0_usize;
    let mut end = 0;
    while let Some(distance) = text[end..].find_byteset(if depth == 0 { "{;" } else { "{}" }) {
        end += distance + 1;
        match text[end - 1] {
            b'{' => depth += 1,
            b'}' => depth -= 1,
            // `.pragma "nounroll";` may stand before the body.
            _ if text[..end].ends_with(b"\";") => continue,
            _ => {}
        }
        if depth == 0 {
            return &text[..end];
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "// .entry comment() {}\n.version 8.8\n.target\tsm_90a, debug\n\
        .extern .entry declared(.param .u64 p);\n\
        .visible .entry\tfirst(.param .u64 p)\n{\n { mov.b64 %r, {%a, %b}; }\n ret;\n}\n\
        .entry second\n.pragma \"nounroll\";\n{ ret; }\n";

    #[test]
    fn only_definitions_are_kernels_with_any_line_ending() {
        for ptx in [PTX.to_owned(), PTX.replace('\n', "\r\n")] {
            let kernels = kernels(ptx.as_bytes());
            let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.as_bstr()).collect();

            assert_eq!(names, ["first", "second"]);
            assert_eq!(kernels[0].text.lines().count(), 5);
            assert_eq!(arch(ptx.as_bytes()), Some("sm_90a"));
        }
    }

    #[test]
    fn a_text_that_only_quotes_ptx_is_none() {
        assert_eq!(arch(format!("source = '''\n{PTX}'''").as_bytes()), None);
    }
}
