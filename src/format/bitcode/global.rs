//! A function, variable or alias of a module, as its record describes it.

use super::stream::Record;
use super::{KERNEL_CONVENTIONS, field, global_name, module_code};
use crate::format::{Result, malformed};

/// The values of a record's field for `unnamed_addr` and `local_unnamed_addr`.
const UNNAMED_EVERYWHERE: u64 = 1;
const UNNAMED_IN_MODULE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GlobalKind {
    Function,
    Variable,
    Alias,
}

/// The numbers are those of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    External = 0,
    Appending = 2,
    Internal = 3,
    ExternalWeak = 7,
    Private = 9,
    AvailableExternally = 12,
    Weak = 16,
    WeakOdr = 17,
    LinkOnce = 18,
    LinkOnceOdr = 19,
}

/// The numbers are those of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Default = 0,
    Hidden = 1,
    Protected = 2,
}

#[derive(Clone)]
pub struct Global {
    pub name: Box<[u8]>,
    pub kind: GlobalKind,
    pub linkage: Linkage,
    pub(super) fields: Vec<u64>,
}

impl Linkage {
    fn from_field(number: u64) -> Option<Self> {
        let all = [
            Self::External,
            Self::Appending,
            Self::Internal,
            Self::ExternalWeak,
            Self::Private,
            Self::AvailableExternally,
            Self::Weak,
            Self::WeakOdr,
            Self::LinkOnce,
            Self::LinkOnceOdr,
        ];
        all.into_iter().find(|&linkage| linkage as u64 == number)
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Internal | Self::Private)
    }

    /// Another definition, which need not be equivalent, may take the place of this one.
    pub fn is_interposable(self) -> bool {
        matches!(self, Self::Weak | Self::LinkOnce)
    }
}

impl Global {
    /// `None` if `record` is not that of a global.
    pub(super) fn kind_of(record: &Record) -> Option<GlobalKind> {
        match record.code {
            module_code::FUNCTION => Some(GlobalKind::Function),
            module_code::VARIABLE => Some(GlobalKind::Variable),
            module_code::ALIAS => Some(GlobalKind::Alias),
            _ => None,
        }
    }

    pub(super) fn parse(kind: GlobalKind, record: Record, strings: &[u8]) -> Result<Self> {
        let name = global_name(&record, strings)?.into();
        let number = record.field(field::LINKAGE);
        let Some(linkage) = Linkage::from_field(number) else {
            malformed!("the bitcode has a symbol of linkage {number}");
        };
        Ok(Self { name, kind, linkage, fields: record.into_values() })
    }

    pub fn is_definition(&self) -> bool {
        match self.kind {
            GlobalKind::Function => self.field(field::FUNCTION_IS_DECLARATION) == 0,
            GlobalKind::Variable => self.initializer().is_some(),
            GlobalKind::Alias => true,
        }
    }

    pub fn visibility(&self) -> Visibility {
        match self.field(self.visibility_field()) {
            0 => Visibility::Default,
            1 => Visibility::Hidden,
            _ => Visibility::Protected,
        }
    }

    /// Whether no code anywhere depends on its address, so that a copy would serve as well.
    pub fn has_unnamed_address(&self) -> bool {
        match self.unnamed_address() {
            UNNAMED_EVERYWHERE => true,
            UNNAMED_IN_MODULE => self.linkage.is_local(),
            _ => false,
        }
    }

    /// Whether a linker may leave it unexported, since whoever needs it has a definition too.
    pub fn need_not_be_exported(&self) -> bool {
        let is_mutable = self.kind == GlobalKind::Variable && !self.is_marked_constant();
        self.linkage == Linkage::LinkOnceOdr
            && match self.unnamed_address() {
                UNNAMED_EVERYWHERE => true,
                UNNAMED_IN_MODULE => !is_mutable,
                _ => false,
            }
    }

    /// Whether it is a variable that neither the device nor the host ever writes.
    pub fn is_constant(&self) -> bool {
        self.is_marked_constant() && self.field(field::VARIABLE_IS_EXTERNALLY_INITIALIZED) == 0
    }

    /// A variable's address space; `None` for anything else.
    pub fn address_space(&self) -> Option<u64> {
        (self.kind == GlobalKind::Variable).then(|| self.field(field::VARIABLE_FLAGS) >> 2)
    }

    /// Whether it is one of the lists of globals that LTO must keep.
    pub fn is_used_list(&self) -> bool {
        matches!(&*self.name, b"llvm.used" | b"llvm.compiler.used")
    }

    pub fn is_variable_in_a_section(&self) -> bool {
        self.kind == GlobalKind::Variable && self.field(field::VARIABLE_SECTION) != 0
    }

    pub(super) fn has_kernel_convention(&self) -> bool {
        self.kind == GlobalKind::Function
            && KERNEL_CONVENTIONS.contains(&self.field(field::FUNCTION_CALLING_CONVENTION))
    }

    pub(super) fn has_body(&self) -> bool {
        self.kind == GlobalKind::Function && self.is_definition()
    }

    /// The value ID of a variable's initializer.
    pub(super) fn initializer(&self) -> Option<u64> {
        self.field(field::VARIABLE_INITIALIZER).checked_sub(1)
    }

    pub(super) fn is_marked_constant(&self) -> bool {
        self.kind == GlobalKind::Variable && self.field(field::VARIABLE_FLAGS) & 1 == 1
    }

    pub(super) fn visibility_field(&self) -> usize {
        match self.kind {
            GlobalKind::Function => field::FUNCTION_VISIBILITY,
            GlobalKind::Variable => field::VARIABLE_VISIBILITY,
            GlobalKind::Alias => field::ALIAS_VISIBILITY,
        }
    }

    /// The field at `index`, or 0 in a shorter record.
    pub(super) fn field(&self, index: usize) -> u64 {
        self.fields.get(index).copied().unwrap_or(0)
    }

    fn unnamed_address(&self) -> u64 {
        self.field(match self.kind {
            GlobalKind::Function => field::FUNCTION_UNNAMED_ADDRESS,
            GlobalKind::Variable => field::VARIABLE_UNNAMED_ADDRESS,
            GlobalKind::Alias => field::ALIAS_UNNAMED_ADDRESS,
        })
    }
}
