//! A module's call graph: what each function's body and each variable's initializer refers to.

use super::constants::{self, Constant};
use super::global::{Global, GlobalKind};
use super::instructions::Body;
use super::metadata::{Element, Metadata};
use super::stream::{Block, BlockInfo, BlockItem};
use super::types::Types;
use super::{Bitcode, Outline, block, field};
use crate::format::{Result, malformed};
use bstr::ByteSlice;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// An attribute group is for the function, not for a parameter, if it has this index.
const FUNCTION_ATTRIBUTES: u64 = 0xFFFF_FFFF;
/// `noinline` in an attribute group: an attribute without a value, and its number.
const NO_INLINE: [u64; 2] = [0, 14];
/// The behaviours `Error` and `Override` of a module flag. Modules must agree on such a flag.
const STRICT_BEHAVIOURS: [u64; 2] = [1, 4];

/// Globals are named by their index in the [`Outline`].
#[derive(Default, Serialize, Deserialize)]
pub struct References {
    /// One for each global. That of a declaration is empty.
    pub definitions: Vec<Definition>,
    /// The module flags that all modules of a link must agree on, and their values.
    pub strict_flags: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Definition {
    pub references: BTreeSet<Reference>,
    pub instruction_count: u64,
    pub has_indirect_call: bool,
    pub is_kernel: bool,
    pub is_never_inlined: bool,
    /// For a variable of a plain type and value, a text that an equal one of any module shares.
    pub fingerprint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reference {
    /// A direct call, or an alias's target.
    Call(usize),
    /// The address of `global` is an argument of a direct call.
    Argument { global: usize, callee: usize },
    /// Any other use.
    Address(usize),
}

/// What the blocks before the bodies say.
struct ModuleReader<'a> {
    globals: &'a [Global],
    types: Types,
    constants: Vec<Constant>,
    metadata: Metadata<'a>,
    /// The IDs of the attribute groups that have `noinline`, and then those of such lists of groups.
    no_inline_groups: HashSet<u64>,
    no_inline_lists: HashSet<u64>,
}

impl Reference {
    pub fn target(self) -> usize {
        match self {
            Self::Call(global) | Self::Argument { global, .. } | Self::Address(global) => global,
        }
    }
}

impl References {
    /// `outline` is that of `bytes`.
    pub fn parse(bytes: &[u8], outline: &Outline) -> Result<Self> {
        let mut module = Bitcode::parse(bytes)?.modules.swap_remove(0);
        let info = &mut BlockInfo::default();
        let mut reader = ModuleReader::new(&outline.globals);

        let mut bodies = Vec::new();
        while let Some(item) = module.next(info)? {
            match item {
                BlockItem::Block(block) if block.id == block::FUNCTION => bodies.push(block),
                BlockItem::Block(block) => reader.read_block(block, info)?,
                BlockItem::Record(_) => {}
            }
        }

        let mut definitions = Vec::new();
        let mut bodies = bodies.into_iter();
        for global in &outline.globals {
            definitions.push(match global.kind {
                GlobalKind::Variable => reader.variable(global),
                GlobalKind::Alias => reader.alias(global)?,
                GlobalKind::Function if !global.is_definition() => Definition::default(),
                GlobalKind::Function => reader.function(global, bodies.next(), info)?,
            });
        }

        // Before LLVM 20, only an annotation makes a function a kernel for NVIDIA's GPUs.
        for triple in reader.metadata.triples_of("nvvm.annotations") {
            if let [Element::Value(function), Element::String(b"kernel"), _] = triple
                && let Some(definition) = definitions.get_mut(function as usize)
            {
                definition.is_kernel = true;
            }
        }

        Ok(Self { definitions, strict_flags: reader.strict_flags() })
    }
}

impl<'a> ModuleReader<'a> {
    fn new(globals: &'a [Global]) -> Self {
        Self {
            globals,
            types: Types::default(),
            constants: Vec::new(),
            metadata: Metadata::default(),
            no_inline_groups: HashSet::default(),
            no_inline_lists: HashSet::default(),
        }
    }

    fn read_block(&mut self, block: Block<'a>, info: &mut BlockInfo) -> Result<()> {
        match block.id {
            block::TYPES => self.types = Types::parse(block, info)?,
            block::CONSTANTS => self.constants.extend(constants::parse(block, info)?),
            block::METADATA => self.metadata = Metadata::parse(block, info)?,
            block::ATTRIBUTE_GROUPS => self.read_attribute_groups(block, info)?,
            block::ATTRIBUTE_LISTS => self.read_attribute_lists(block, info)?,
            _ => {}
        }
        Ok(())
    }

    /// In a group, the attributes without a value come first.
    fn read_attribute_groups(&mut self, mut block: Block, info: &mut BlockInfo) -> Result<()> {
        while let Some(record) = block.next_record(info)? {
            if let [id, FUNCTION_ATTRIBUTES, attributes @ ..] = &record.fields[..] {
                let (pairs, _) = attributes.as_chunks();
                let mut without_value = pairs.iter().take_while(|[kind, _]| *kind == 0);
                if without_value.any(|pair| *pair == NO_INLINE) {
                    self.no_inline_groups.insert(*id);
                }
            }
        }
        Ok(())
    }

    fn read_attribute_lists(&mut self, mut block: Block, info: &mut BlockInfo) -> Result<()> {
        let mut id = 0;
        while let Some(record) = block.next_record(info)? {
            id += 1;
            if record.fields.iter().any(|group| self.no_inline_groups.contains(group)) {
                self.no_inline_lists.insert(id);
            }
        }
        Ok(())
    }

    fn variable(&self, variable: &Global) -> Definition {
        let Some(initializer) = variable.initializer() else { return Definition::default() };
        let no_body = &Body::default();
        let globals = self.globals_in(vec![initializer], no_body);
        let value = self.constant(initializer, no_body);
        let alignment = variable.field(field::VARIABLE_ALIGNMENT);

        Definition {
            references: globals.into_iter().map(Reference::Address).collect(),
            fingerprint: value
                .and_then(|value| value.fingerprint(&self.types))
                .map(|value| format!("{value} {alignment}")),
            ..Definition::default()
        }
    }

    fn alias(&self, alias: &Global) -> Result<Definition> {
        let target = alias.field(field::ALIAS_TARGET) as usize;
        if !self.globals.get(target).is_some_and(Global::has_body) {
            malformed!("{} is an alias, but not of a function", alias.name.as_bstr());
        }
        self.types.signature(alias.field(field::TYPE))?;
        Ok(Definition { references: [Reference::Call(target)].into(), ..Definition::default() })
    }

    fn function(
        &self,
        function: &Global,
        block: Option<Block>,
        info: &mut BlockInfo,
    ) -> Result<Definition> {
        let Some(block) = block else { malformed!("the bitcode lacks the body of a function") };
        let extras =
            [field::FUNCTION_PROLOGUE, field::FUNCTION_PREFIX, field::FUNCTION_PERSONALITY];
        if extras.iter().any(|&index| function.field(index) != 0) {
            malformed!("{} has a personality, a prefix or a prologue", function.name.as_bstr());
        }

        let signature = self.types.signature(function.field(field::TYPE))?;
        let value_count = (self.globals.len() + self.constants.len()) as u64;
        let mut body = Body::parse(block, info, &self.types, signature, value_count)?;
        let attributes = function.field(field::FUNCTION_ATTRIBUTES);
        let mut definition = Definition {
            instruction_count: body.instruction_count,
            is_kernel: function.has_kernel_convention(),
            is_never_inlined: self.no_inline_lists.contains(&attributes),
            ..Definition::default()
        };

        let mut operands = std::mem::take(&mut body.operands);
        for call in std::mem::take(&mut body.calls) {
            let callee = call.callee as usize;
            if self.globals.get(callee).is_some_and(|global| global.kind != GlobalKind::Variable) {
                definition.references.insert(Reference::Call(callee));
                for global in self.globals_in(call.arguments, &body) {
                    definition.references.insert(Reference::Argument { global, callee });
                }
                continue;
            }

            let is_assembly =
                matches!(self.constant(call.callee, &body), Some(Constant::InlineAssembly));
            definition.has_indirect_call |= !is_assembly;
            operands.push(call.callee);
            operands.extend(call.arguments);
        }

        let globals = self.globals_in(operands, &body);
        definition.references.extend(globals.into_iter().map(Reference::Address));
        Ok(definition)
    }

    /// The globals among `values`, and those that the constants among them are made from.
    fn globals_in(&self, mut values: Vec<u64>, body: &Body) -> Vec<usize> {
        let mut globals = Vec::new();
        let mut seen = HashSet::default();
        while let Some(value) = values.pop() {
            if value < self.globals.len() as u64 {
                globals.push(value as usize);
            } else if let Some(Constant::Compound(operands)) = self.constant(value, body)
                && seen.insert(value)
            {
                values.extend(operands);
            }
        }
        globals
    }

    /// The constant with the value ID `id`, in the module or in `body`.
    fn constant<'c>(&'c self, id: u64, body: &'c Body) -> Option<&'c Constant> {
        let index = id.checked_sub(self.globals.len() as u64)?;
        if let Some(constant) = self.constants.get(index as usize) {
            return Some(constant);
        }
        body.constants.get(id.checked_sub(body.first_constant)? as usize)
    }

    fn strict_flags(&self) -> BTreeMap<String, String> {
        let no_body = &Body::default();
        let mut flags = BTreeMap::new();
        for triple in self.metadata.triples_of("llvm.module.flags") {
            let [Element::Value(behaviour), Element::String(name), value] = triple else {
                continue;
            };
            let behaviour = self.constant(behaviour, no_body).and_then(Constant::as_number);
            let value = match value {
                Element::String(text) => Some(text.to_str_lossy().into_owned()),
                Element::Value(id) => {
                    self.constant(id, no_body).and_then(|value| value.fingerprint(&self.types))
                }
                Element::Other => None,
            };

            if behaviour.is_some_and(|behaviour| STRICT_BEHAVIOURS.contains(&behaviour)) {
                flags.insert(name.to_str_lossy().into_owned(), value.unwrap_or_default());
            }
        }
        flags
    }
}
