//! The reason for which some units are one piece, as `--wrapper-explain` gives it.

use super::program::{Program, SymbolId};
use crate::format::symbols::demangle;
use std::fmt;

/// Why some units are one piece.
#[derive(Clone, PartialEq, Eq)]
pub struct Join {
    rule: Rule,
    symbol: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// A copy would be another variable.
    StaticVariable,
    /// A copy would have another address.
    StaticConstant,
    UsedFunction,
    LargeFunction,
    /// On an AMD GPU, a caller gets enough registers only for the functions of its own piece.
    IndirectCall,
    /// Copies of a function would have different addresses.
    FunctionAddress,
    /// The code generator makes one kernel that calls all constructors of its module.
    Constructors,
}

impl Join {
    pub(super) fn new(rule: Rule, id: SymbolId, program: &Program) -> Self {
        Self { rule, symbol: demangle(program.name(id)) }
    }
}

impl fmt::Display for Join {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let symbol = &self.symbol;
        match self.rule {
            Rule::StaticVariable => write!(f, "they share the static variable {symbol}"),
            Rule::StaticConstant => {
                write!(f, "they share the address of the static constant {symbol}")
            }
            Rule::UsedFunction => write!(f, "they share {symbol}, which is marked as used"),
            Rule::LargeFunction => write!(f, "they share the large function {symbol}"),
            Rule::Constructors => write!(f, "a variable has a constructor or a destructor"),
            Rule::IndirectCall => write!(f, "{symbol} makes an indirect call"),
            Rule::FunctionAddress => write!(f, "{symbol} has the address of a function"),
        }
    }
}
