//! Looks things up in MessagePack, which AMD's formats use for their metadata.

use super::{Error, Result};
use rmpv::ValueRef;

const MAX_DEPTH: usize = 32;

/// Reads the value that `bytes` start with. `what` names it in an error.
pub fn parse<'a>(mut bytes: &'a [u8], what: &str) -> Result<ValueRef<'a>> {
    rmpv::decode::read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH)
        .map_err(|error| Error(format!("{what} is damaged: {error}")))
}

pub fn get<'v, 'a>(map: &'v ValueRef<'a>, key: &str) -> Option<&'v ValueRef<'a>> {
    let ValueRef::Map(pairs) = map else { return None };
    let (_, value) = pairs.iter().find(|(name, _)| *name == ValueRef::from(key))?;
    Some(value)
}

pub fn as_text<'v>(value: &'v ValueRef) -> Option<&'v str> {
    let ValueRef::String(text) = value else { return None };
    text.as_str()
}

pub fn text<'v>(map: &'v ValueRef, key: &str) -> Option<&'v str> {
    as_text(get(map, key)?)
}

/// 0 if the map has no such number.
pub fn number(map: &ValueRef, key: &str) -> u64 {
    get(map, key).and_then(ValueRef::as_u64).unwrap_or(0)
}
