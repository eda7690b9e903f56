//! A global symbol, in the same terms for every object format.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Undefined,
    WeakUndefined,
    Defined,
    Weak,
    Common,
}

impl Binding {
    pub fn new(is_undefined: bool, is_weak: bool, is_common: bool) -> Self {
        if is_common {
            return Self::Common;
        }
        match (is_undefined, is_weak) {
            (true, false) => Self::Undefined,
            (true, true) => Self::WeakUndefined,
            (false, false) => Self::Defined,
            (false, true) => Self::Weak,
        }
    }

    pub fn defines(self) -> bool {
        !matches!(self, Self::Undefined | Self::WeakUndefined)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub binding: Binding,
    pub is_function: bool,
    /// No shared library may satisfy a hidden reference.
    pub is_hidden: bool,
}
