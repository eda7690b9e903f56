//! Writes a module as LLVM IR that every clang from 19 on can compile, for any host.

mod functions;

use super::module::*;
use crate::target::Triple;
use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};

pub fn write(module: &Module, triple: &Triple, out: impl Write) -> io::Result<()> {
    let out = BufWriter::new(out);
    let mut writer = IrWriter { module, triple, out, declarations: BTreeMap::new(), name_count: 0 };

    writeln!(writer.out, "source_filename = \"{SOURCE_NAME}\"")?;
    writeln!(writer.out, "target triple = \"{}\"\n", Escaped(triple.text().as_bytes()))?;

    writer.write_image()?;
    if let Some(table) = &module.table {
        writer.write_table_bounds(table)?;
    }
    for data in &module.data {
        writer.write_data(data)?;
    }
    for import in &module.imports {
        writeln!(writer.out, "@\"{}\" = external hidden global i8", Escaped(import.as_bytes()))?;
    }
    for alias in &module.aliases {
        writeln!(
            writer.out,
            "@\"{}\" = hidden alias i8, ptr @{}",
            Escaped(&alias.name),
            alias.aliasee
        )?;
    }
    for function in &module.functions {
        writer.write_hook(function)?;
    }

    for function in &module.functions {
        writer.write_function(function)?;
    }
    writer.write_declarations()?;
    writer.write_attributes_and_metadata()?;
    writer.out.flush()
}

struct IrWriter<'a, W: Write> {
    module: &'a Module<'a>,
    triple: &'a Triple,
    out: BufWriter<W>,
    /// The declaration of each function that has been called, by its name.
    declarations: BTreeMap<&'a str, String>,
    /// How many values and labels have been named.
    name_count: usize,
}

impl<W: Write> IrWriter<'_, W> {
    fn write_image(&mut self) -> io::Result<()> {
        let ImageSection { symbol, section, alignment, is_large, contents } = self.module.image;
        write!(self.out, "@{symbol} = internal constant [{} x i8] c\"", contents.len())?;
        contents.write_to(Escaper(&mut self.out))?;
        write!(self.out, "\", section \"{section}\"")?;

        if is_large && self.triple.cpu() == "x86_64" && !self.triple.is_windows() {
            write!(self.out, ", code_model \"large\"")?;
        }
        writeln!(self.out, ", align {alignment}")
    }

    fn write_table_bounds(&mut self, table: &EntrySection) -> io::Result<()> {
        let start = table.start_symbol();
        let stop = table.stop_symbol();
        if !self.triple.is_windows() {
            writeln!(self.out, "@{start} = extern_weak hidden constant [0 x i8]")?;
            return writeln!(self.out, "@{stop} = extern_weak hidden constant [0 x i8]");
        }

        // A COFF linker defines no bounds, but it sorts the pieces of a section by what follows
        // the dollar sign, and the entries are in `$OE`.
        let empty = "internal constant [0 x i8] zeroinitializer";
        let section = table.section;
        writeln!(self.out, "@{start} = {empty}, section \"{section}$OA\", align 8")?;
        writeln!(self.out, "@{stop} = {empty}, section \"{section}$OZ\", align 8")
    }

    fn write_data(&mut self, data: &Data) -> io::Result<()> {
        let mut values = Vec::new();
        for field in &data.fields {
            values.push(format!("{} {}", field_type(field), self.field_value(field)));
        }
        let is_constant = data.section == READ_ONLY || data.is_in_read_only_section();
        let kind = if is_constant { "constant" } else { "global" };
        let initializer = format!("{} {{ {} }}", struct_type(&data.fields), values.join(", "));
        write!(self.out, "@{} = internal {kind} {initializer}", data.name)?;

        // LLVM picks the usual sections itself, by each object format's names.
        if data.section != READ_ONLY && data.section != WRITABLE {
            write!(self.out, ", section \"{}\"", data.section)?;
        }
        writeln!(self.out, ", align 8")
    }

    fn field_value(&self, field: &DataField) -> String {
        match field {
            DataField::Int { value, .. } => value.to_string(),
            DataField::Pointer(address) => self.address(address),
            DataField::Null => "null".into(),
            DataField::Text(text) => format!("c\"{}\"", Escaped(text)),
        }
    }

    fn address(&self, address: &Address) -> String {
        let symbol = self.module.symbol_of(address);
        match address {
            Address::Symbol(_) | Address::TableStart | Address::TableStop => format!("@{symbol}"),
            Address::Image(offset) => format!("getelementptr (i8, ptr @{symbol}, i64 {offset})"),
            Address::Inside { offset, .. } => {
                format!("getelementptr (i8, ptr @\"{}\", i64 {offset})", Escaped(symbol.as_bytes()))
            }
            Address::EndOf(_) => {
                let data = self.module.data.iter().find(|data| data.name == symbol);
                let fields = &data.expect("only data has an end").fields;
                format!("getelementptr ({}, ptr @{symbol}, i64 1)", struct_type(fields))
            }
        }
    }

    /// A module has at most one constructor and one destructor, so each makes a whole list.
    fn write_hook(&mut self, function: &Function) -> io::Result<()> {
        let (list, priority) = match function.hook {
            Some(Hook::Constructor(priority)) => ("llvm.global_ctors", priority),
            Some(Hook::Destructor(priority)) => ("llvm.global_dtors", priority),
            None => return Ok(()),
        };
        let element_type = "{ i32, ptr, ptr }";
        let element =
            format!("{element_type} {{ i32 {priority}, ptr @{}, ptr null }}", function.name);
        writeln!(self.out, "@{list} = appending global [1 x {element_type}] [{element}]")
    }

    fn write_declarations(&mut self) -> io::Result<()> {
        writeln!(self.out)?;
        for declaration in self.declarations.values() {
            writeln!(self.out, "{declaration}")?;
        }
        Ok(())
    }

    fn write_attributes_and_metadata(&mut self) -> io::Result<()> {
        let hardening = Hardening::of(self.triple);
        write!(self.out, "\nattributes #0 = {{ nounwind uwtable")?;
        for attribute in hardening.function_attributes {
            write!(self.out, " {attribute}")?;
        }
        writeln!(self.out, " }}")?;

        // Behaviour 8 keeps the least of a flag's values when modules are linked.
        let mut flags = Vec::new();
        for name in hardening.module_flags {
            flags.push(format!("!{{i32 8, !\"{name}\", i32 1}}"));
        }
        flags.push("!{i32 8, !\"PIC Level\", i32 2}".into());

        let references: Vec<_> = (0..flags.len()).map(|number| format!("!{number}")).collect();
        writeln!(self.out, "!llvm.module.flags = !{{{}}}", references.join(", "))?;
        for (number, flag) in flags.iter().enumerate() {
            writeln!(self.out, "!{number} = {flag}")?;
        }

        let ident = flags.len();
        writeln!(self.out, "!llvm.ident = !{{!{ident}}}")?;
        writeln!(self.out, "!{ident} = !{{!\"{SIGNATURE}\"}}")
    }
}

/// What makes LLVM harden the code and say so. A linker's output keeps a hardening feature only if
/// every object has it.
#[derive(Default)]
struct Hardening {
    function_attributes: &'static [&'static str],
    module_flags: &'static [&'static str],
}

impl Hardening {
    fn of(triple: &Triple) -> Self {
        if triple.is_windows() {
            return Self::default();
        }
        match triple.cpu() {
            "x86_64" | "i386" => Self {
                function_attributes: &[],
                module_flags: &["cf-protection-branch", "cf-protection-return"],
            },
            "aarch64" | "aarch64_be" => Self {
                function_attributes: &[
                    r#""branch-target-enforcement""#,
                    r#""sign-return-address"="non-leaf""#,
                    r#""guarded-control-stack""#,
                ],
                module_flags: &[
                    "branch-target-enforcement",
                    "sign-return-address",
                    "guarded-control-stack",
                ],
            },
            _ => Self::default(),
        }
    }
}

fn field_type(field: &DataField) -> String {
    match field {
        DataField::Int { size, .. } => format!("i{}", size * 8),
        DataField::Pointer(_) | DataField::Null => "ptr".into(),
        DataField::Text(text) => format!("[{} x i8]", text.len()),
    }
}

fn struct_type(fields: &[DataField]) -> String {
    let types: Vec<_> = fields.iter().map(field_type).collect();
    format!("{{ {} }}", types.join(", "))
}

/// Bytes as they stand between the quotes of an IR string.
struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for &byte in self.0 {
            if matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\' {
                f.write_char(byte.into())?;
            } else {
                write!(f, "\\{byte:02X}")?;
            }
        }
        Ok(())
    }
}

/// Passes on what is written to it as [`Escaped`] text.
struct Escaper<W>(W);

impl<W: Write> Write for Escaper<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write!(self.0, "{}", Escaped(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
