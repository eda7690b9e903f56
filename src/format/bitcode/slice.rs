//! A copy of a module that defines only some of its globals.
//!
//! Every global keeps its place, as a declaration if need be. So no value ID changes, and the
//! types, constants, metadata and remaining function bodies are copied without being read.

use super::global::{Global, GlobalKind, Linkage, Visibility};
use super::outline::{BlockSpan, Item, Outline};
use super::stream::TOP_LEVEL_ID_WIDTH;
use super::writer::BlockWriter;
use super::{MAGIC, block, field, module_code};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Slice {
    pub outline: Arc<Outline>,
    /// By the index of the global. One that is not listed is only declared.
    pub forms: BTreeMap<usize, Form>,
}

/// What a slice makes of one global.
#[derive(Clone)]
pub enum Form {
    Defined {
        linkage: Linkage,
        visibility: Visibility,
    },
    Declared {
        visibility: Visibility,
    },
    /// A declaration that says as much of a variable as this definition does, such as its alignment.
    DeclaredAs {
        definition: Global,
        visibility: Visibility,
    },
}

impl Slice {
    /// `bytes` is the file that the outline was read from.
    pub fn write(&self, bytes: &[u8]) -> Vec<u8> {
        let mut top = BlockWriter::new(TOP_LEVEL_ID_WIDTH);
        for span in &self.outline.top_level {
            if span.id == block::MODULE {
                top.block(span.id, span.id_width, &self.write_module(span.id_width, bytes));
            } else {
                copy_block(&mut top, span, bytes);
            }
        }
        [MAGIC, &top.end_top_level()].concat()
    }

    fn write_module(&self, id_width: u32, bytes: &[u8]) -> Vec<u8> {
        let mut module = BlockWriter::new(id_width);
        for item in &self.outline.items {
            match item {
                Item::Record { code, fields } => module.record(*code, fields),
                Item::Block(span) => copy_block(&mut module, span, bytes),
                Item::Global(index) => self.global(*index).write(&mut module),
                Item::Body { function, span } => {
                    if let Some(Form::Defined { .. }) = self.forms.get(function) {
                        copy_block(&mut module, span, bytes);
                    }
                }
            }
        }
        module.end()
    }

    fn global(&self, index: usize) -> Global {
        let mut global = self.outline.globals[index].clone();
        global.leave_comdat();
        match self.forms.get(&index) {
            None => {
                global.remove_definition();
                // `llvm.used` may still name the variable, and nvlink wants whatever PTX declares.
                if let Some(section) = self.outline.section_of_lists
                    && global.kind == GlobalKind::Variable
                    && self.outline.globals[index].linkage.is_local()
                {
                    global.set(field::VARIABLE_SECTION, section);
                }
            }
            Some(Form::Defined { linkage, visibility }) => {
                global.linkage = *linkage;
                global.set_visibility(*visibility);
            }
            Some(Form::Declared { visibility }) => {
                global.remove_definition();
                global.set_visibility(*visibility);
            }
            Some(Form::DeclaredAs { definition, visibility }) => {
                global.remove_definition();
                global.set_visibility(*visibility);
                global.describe_as(definition);
            }
        }
        global
    }
}

fn copy_block(writer: &mut BlockWriter, span: &BlockSpan, bytes: &[u8]) {
    writer.block(span.id, span.id_width, &bytes[span.contents.clone()]);
}

impl Global {
    fn write(mut self, module: &mut BlockWriter) {
        self.set(field::LINKAGE, self.linkage as u64);
        let code = match self.kind {
            GlobalKind::Function => module_code::FUNCTION,
            GlobalKind::Variable => module_code::VARIABLE,
            GlobalKind::Alias => module_code::ALIAS,
        };
        module.record(code, &self.fields);
    }

    /// Whoever makes slices has chosen among the definitions already.
    fn leave_comdat(&mut self) {
        match self.kind {
            GlobalKind::Function => self.set(field::FUNCTION_COMDAT, 0),
            GlobalKind::Variable => self.set(field::VARIABLE_COMDAT, 0),
            GlobalKind::Alias => {}
        }
    }

    fn remove_definition(&mut self) {
        if !self.is_definition() {
            return;
        }
        self.linkage = Linkage::External;
        match self.kind {
            GlobalKind::Function => self.set(field::FUNCTION_IS_DECLARATION, 1),
            GlobalKind::Variable => self.set(field::VARIABLE_INITIALIZER, 0),
            GlobalKind::Alias => self.turn_alias_into_declaration(),
        }
    }

    /// An alias cannot be a declaration, but the function that it stands for can.
    fn turn_alias_into_declaration(&mut self) {
        let address_space = self.field(field::ALIAS_ADDRESS_SPACE);
        let visibility = self.visibility();

        self.kind = GlobalKind::Function;
        self.fields.truncate(field::TYPE + 1);
        self.set(field::FUNCTION_IS_DECLARATION, 1);
        self.set(field::FUNCTION_ADDRESS_SPACE, address_space);
        self.set_visibility(visibility);
    }

    fn describe_as(&mut self, definition: &Self) {
        if self.kind != GlobalKind::Variable {
            return;
        }
        let other_flags = self.field(field::VARIABLE_FLAGS) & !1;
        self.set(field::VARIABLE_FLAGS, other_flags | u64::from(definition.is_marked_constant()));
        for index in [
            field::VARIABLE_ALIGNMENT,
            field::VARIABLE_IS_EXTERNALLY_INITIALIZED,
            field::VARIABLE_IS_DSO_LOCAL,
        ] {
            self.set(index, definition.field(index));
        }
    }

    fn set_visibility(&mut self, visibility: Visibility) {
        self.set(self.visibility_field(), visibility as u64);
    }

    /// LLVM takes a missing field for 0, so a short record grows only when it must.
    fn set(&mut self, index: usize, value: u64) {
        if self.field(index) != value {
            self.fields.resize(self.fields.len().max(index + 1), 0);
            self.fields[index] = value;
        }
    }
}
