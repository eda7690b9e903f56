//! A module's lines, sorted by what they define.

use super::line::{Line, edit};
use crate::format::symbols::demangle;
use std::collections::{HashMap, HashSet};
use std::fmt;

/// How the variables start in which clang keeps its command line for the GPU driver's compiler.
const COMMAND_LINE_VARIABLES: [&str; 2] = ["@llvm.cmdline", "@llvm.embedded.module"];

#[derive(Default)]
pub struct Module {
    /// The target, types and comdats.
    pub preamble: Vec<String>,
    /// Variables and aliases.
    pub variables: Vec<String>,
    pub functions: Vec<Function>,
    pub attribute_groups: Vec<String>,
    pub metadata: Vec<String>,
}

pub struct Function {
    pub head: String,
    /// The labels and instructions; none for a declaration.
    pub body: Vec<String>,
}

/// Where the parts of a variable's line are.
pub struct Variable {
    /// `global` or `constant`, which follows the linkage and precedes the type.
    pub keyword: usize,
    pub is_declaration: bool,
    pub is_lds: bool,
}

/// Gives names to the values that an edit adds.
#[derive(Default)]
pub struct Temporaries(usize);

impl Module {
    pub fn parse(text: &str) -> Self {
        let mut module = Self::default();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if line.starts_with("define ") {
                let body = lines.by_ref().take_while(|line| *line != "}");
                let body = body.filter(|line| !line.is_empty()).map(String::from).collect();
                module.functions.push(Function { head: line.into(), body });
            } else if line.starts_with("declare ") {
                module.functions.push(Function { head: line.into(), body: Vec::new() });
            } else if line.starts_with("attributes ") {
                module.attribute_groups.push(line.into());
            } else {
                match line.bytes().next() {
                    Some(b'@') => module.variables.push(line.into()),
                    Some(b'!') => module.metadata.push(line.into()),
                    // A comment may name a temporary file, and an edit outdates LTO's summary.
                    None | Some(b';' | b'^') => {}
                    Some(_) => module.preamble.push(line.into()),
                }
            }
        }
        module
    }

    /// Lets `change` edit every line that can name a type or a value.
    pub fn edit_lines(&mut self, mut change: impl FnMut(&mut Line)) {
        let functions = self.functions.iter_mut().flat_map(Function::lines);
        let lines = self.preamble.iter_mut().chain(&mut self.variables).chain(functions);
        for text in lines.chain(&mut self.metadata) {
            edit(text, &mut change);
        }
    }

    /// Renames functions. A declaration goes if its new name is taken.
    pub fn rename_functions(&mut self, new_names: &HashMap<String, String>) {
        if new_names.is_empty() {
            return;
        }
        self.edit_lines(|line| {
            for index in 0..line.len() {
                if let Some(new_name) = new_names.get(&line[index]) {
                    line.replace(index, new_name);
                }
            }
        });

        let definitions = self.functions.iter().filter(|function| function.is_defined());
        let mut taken: HashSet<_> = definitions.map(Function::name).collect();
        self.functions.retain(|function| function.is_defined() || taken.insert(function.name()));
    }

    /// Adds the declaration or definition in `text`, unless there is a function of its name.
    pub fn add_function(&mut self, text: &str) {
        for function in Self::parse(text).functions {
            if self.functions.iter().all(|other| other.name() != function.name()) {
                self.functions.push(function);
            }
        }
    }

    /// Removes the variables that hold clang's command line.
    pub fn remove_command_line(&mut self) {
        self.variables.retain(|text| !is_command_line(text));

        for text in self.variables.iter_mut().filter(|text| is_used_list(text)) {
            edit(text, remove_command_line_from_list);
        }
    }
}

pub fn is_command_line(variable: &str) -> bool {
    COMMAND_LINE_VARIABLES.iter().any(|name| variable.starts_with(name))
}

/// Whether a variable is one of the two lists of what LLVM must keep.
pub fn is_used_list(variable: &str) -> bool {
    variable.starts_with("@llvm.used ") || variable.starts_with("@llvm.compiler.used ")
}

fn remove_command_line_from_list(line: &mut Line) {
    let Some(variable) = Variable::of(line) else { return };
    let array_type = variable.keyword + 1;
    let list = line.skip(array_type);

    let mut kept = Vec::new();
    for element in line.items(list + 1) {
        if !element.clone().any(|index| is_command_line(&line[index])) {
            kept.push(line.text(element));
        }
    }
    if kept.is_empty() {
        return line.replace_range(0..line.len(), "");
    }
    line.replace(array_type + 1, kept.len().to_string());
    line.replace_range(list..line.skip(list), format!("[{}]", kept.join(", ")));
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for line in self.preamble.iter().chain(&self.variables) {
            writeln!(f, "{line}")?;
        }
        for function in &self.functions {
            writeln!(f, "{}", function.head)?;
            if function.is_defined() {
                writeln!(f, "{}\n}}", function.body.join("\n"))?;
            }
        }
        for line in self.attribute_groups.iter().chain(&self.metadata) {
            writeln!(f, "{line}")?;
        }
        Ok(())
    }
}

impl Function {
    /// With its `@`.
    pub fn name(&self) -> String {
        let head = Line::new(&self.head);
        head.signature().map(|signature| head[signature.name].into()).unwrap_or_default()
    }

    pub fn is_defined(&self) -> bool {
        !self.body.is_empty()
    }

    pub fn lines(&mut self) -> impl Iterator<Item = &mut String> {
        std::iter::once(&mut self.head).chain(&mut self.body)
    }
}

impl Variable {
    /// `None` for an alias.
    pub fn of(line: &Line) -> Option<Self> {
        let keyword = line.find("global").or_else(|| line.find("constant"))?;
        let is_declaration = matches!(&line[2], "external" | "extern_weak");
        Some(Self { keyword, is_declaration, is_lds: line.address_space_in(0..keyword) == "3" })
    }
}

impl Temporaries {
    pub fn next(&mut self) -> String {
        self.0 += 1;
        format!("%offlink.{}", self.0)
    }
}

/// A global's token as its author wrote the name.
pub fn source_name(token: &str) -> String {
    demangle(token.trim_start_matches('@').trim_matches('"').as_bytes())
}
