//! Writes a module as LLVM IR that every clang from 19 on can compile, for any host.

use super::module::*;
use crate::target::Triple;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

pub fn write(module: &Module, triple: &Triple, out: impl Write) -> io::Result<()> {
    let mut writer = IrWriter {
        module,
        triple,
        out: BufWriter::new(out),
        callees: BTreeMap::new(),
        next_name: 0,
    };
    writeln!(writer.out, "source_filename = \"offload.wrapper.module\"")?;
    writeln!(writer.out, "target triple = \"{}\"\n", Escaped(triple.text().as_bytes()))?;
    writer.image()?;
    module.table.iter().try_for_each(|table| writer.table(table))?;
    module.data.iter().try_for_each(|data| writer.data(data))?;
    writer.hooks()?;
    module.functions.iter().try_for_each(|function| writer.function(function))?;
    writer.finish()
}

struct IrWriter<'a, W: Write> {
    module: &'a Module<'a>,
    triple: &'a Triple,
    out: BufWriter<W>,
    /// The declaration of each function that is called.
    callees: BTreeMap<&'a str, String>,
    next_name: usize,
}

impl<'a, W: Write> IrWriter<'a, W> {
    fn image(&mut self) -> io::Result<()> {
        let ImageSection { symbol, section, alignment, is_large, contents } = &self.module.image;
        write!(self.out, "@{symbol} = internal constant [{} x i8] c\"", contents.len())?;
        contents.write_to(Escaper(&mut self.out))?;
        let is_large = *is_large && self.triple.cpu() == "x86_64" && !self.triple.is_windows();
        let model = if is_large { ", code_model \"large\"" } else { "" };
        writeln!(self.out, "\", section \"{section}\"{model}, align {alignment}")
    }

    fn table(&mut self, EntrySection { section, .. }: &EntrySection) -> io::Result<()> {
        for (bound, place) in [("start", "OA"), ("stop", "OZ")] {
            // A COFF linker defines no bounds, but sorts the pieces of a section by name.
            let definition = match self.triple.is_windows() {
                true => format!(
                    "internal constant [0 x i8] zeroinitializer, section \"{section}${place}\", align 8"
                ),
                false => "extern_weak hidden constant [0 x i8]".into(),
            };
            writeln!(self.out, "@__{bound}_{section} = {definition}")?;
        }
        Ok(())
    }

    fn data(&mut self, Data { name, section, fields }: &Data) -> io::Result<()> {
        let values: Vec<_> = fields
            .iter()
            .map(|field| format!("{} {}", field_type(field), self.field(field)))
            .collect();
        // LLVM picks the usual sections itself, by each object format's names.
        let (kind, section) = match *section {
            READ_ONLY => ("constant", String::new()),
            ".data" => ("global", String::new()),
            _ => ("global", format!(", section \"{section}\"")),
        };
        writeln!(
            self.out,
            "@{name} = internal {kind} {} {{ {} }}{section}, align 8",
            structure(fields),
            values.join(", ")
        )
    }

    fn field(&self, field: &DataField) -> String {
        match field {
            DataField::Int { value, .. } => value.to_string(),
            DataField::Pointer(address) => self.address(address),
            DataField::Null => "null".into(),
            DataField::Text(text) => format!("c\"{}\"", Escaped(text)),
        }
    }

    fn address(&self, address: &Address) -> String {
        let table = self.module.table.as_ref().map_or("", |table| table.section);
        match address {
            Address::Symbol(name) => format!("@{name}"),
            Address::EndOf(name) => {
                let fields = self
                    .module
                    .data
                    .iter()
                    .find(|data| data.name == *name)
                    .map_or(&[][..], |data| &data.fields);
                format!("getelementptr ({}, ptr @{name}, i64 1)", structure(fields))
            }
            Address::Image(offset) => {
                format!("getelementptr (i8, ptr @{}, i64 {offset})", self.module.image.symbol)
            }
            Address::TableStart => format!("@__start_{table}"),
            Address::TableStop => format!("@__stop_{table}"),
        }
    }

    fn hooks(&mut self) -> io::Result<()> {
        for Function { name, hook, .. } in &self.module.functions {
            let (list, priority) = match hook {
                Some(Hook::Constructor(priority)) => ("ctors", priority),
                Some(Hook::Destructor(priority)) => ("dtors", priority),
                None => continue,
            };
            let element = "{ i32, ptr, ptr }";
            writeln!(
                self.out,
                "@llvm.global_{list} = appending global [1 x {element}] [{element} {{ i32 {priority}, ptr @{name}, ptr null }}]"
            )?;
        }
        Ok(())
    }

    fn function(&mut self, function: &'a Function) -> io::Result<()> {
        writeln!(
            self.out,
            "\ndefine internal void @{}() #0 {{\n  %cursor = alloca ptr",
            function.name
        )?;
        for step in &function.body {
            match step {
                Statement::Call(call) => self.call(call, "")?,
                Statement::ForEachEntry(cases) => self.for_each_entry(cases)?,
            }
        }
        writeln!(self.out, "  ret void\n}}")
    }

    fn for_each_entry(&mut self, cases: &'a [Case]) -> io::Result<()> {
        let stride = self.module.table.as_ref().map_or(0, |table| table.layout.stride);
        let [head, body, next, done] =
            ["head", "body", "next", "done"].map(|label| self.name(label));
        writeln!(
            self.out,
            "  store ptr {}, ptr %cursor\n  br label %{head}\n{head}:",
            self.address(&Address::TableStart)
        )?;
        let entry = self.assign("load ptr, ptr %cursor")?;
        let has_more =
            self.assign(format!("icmp ult ptr {entry}, {}", self.address(&Address::TableStop)))?;
        writeln!(self.out, "  br i1 {has_more}, label %{body}, label %{done}\n{body}:")?;
        for Case { tests, call } in cases {
            let otherwise = self.name("otherwise");
            for &(bits, expected) in tests {
                let (value, holds) = (self.bits(&entry, bits)?, self.name("holds"));
                let is_equal = self.assign(format!("icmp eq i64 {value}, {expected}"))?;
                writeln!(
                    self.out,
                    "  br i1 {is_equal}, label %{holds}, label %{otherwise}\n{holds}:"
                )?;
            }
            self.call(call, &entry)?;
            writeln!(self.out, "  br label %{next}\n{otherwise}:")?;
        }
        writeln!(self.out, "  br label %{next}\n{next}:")?;
        let following = self.assign(format!("getelementptr i8, ptr {entry}, i64 {stride}"))?;
        writeln!(self.out, "  store ptr {following}, ptr %cursor\n  br label %{head}\n{done}:")
    }

    fn call(&mut self, Call { callee, args, result }: &'a Call, entry: &str) -> io::Result<()> {
        let (mut types, mut values) = (Vec::new(), Vec::new());
        for arg in args {
            let (kind, value) = self.value(arg, entry)?;
            // Several 64-bit ABIs want an `int` extended by the caller.
            types.push(if kind == Type::Int { "i32 signext" } else { self.type_name(kind) });
            values.push(format!("{} {value}", types[types.len() - 1]));
        }
        let returned = if result.is_some() { "ptr" } else { "void" };
        self.callees.insert(callee, format!("declare {returned} @{callee}({})", types.join(", ")));
        let call = format!("call {returned} @{callee}({})", values.join(", "));
        match result {
            Some(variable) => self
                .assign(call)
                .and_then(|value| writeln!(self.out, "  store ptr {value}, ptr @{variable}")),
            None => writeln!(self.out, "  {call}"),
        }
    }

    fn value(&mut self, value: &Value, entry: &str) -> io::Result<(Type, String)> {
        Ok(match *value {
            Value::Address(ref address) => (Type::Pointer, self.address(address)),
            Value::Load(ref name) => {
                (Type::Pointer, self.assign(format!("load ptr, ptr @{name}"))?)
            }
            Value::Constant(Type::Pointer, _) => (Type::Pointer, "null".into()),
            Value::Constant(kind, number) => (kind, number.to_string()),
            Value::Entry(kind, bits) => {
                let wide = self.bits(entry, bits)?;
                let value = match self.type_name(kind) {
                    "i64" => wide,
                    "ptr" => self.assign(format!("inttoptr i64 {wide} to ptr"))?,
                    narrow => self.assign(format!("trunc i64 {wide} to {narrow}"))?,
                };
                (kind, value)
            }
        })
    }

    /// Loads part of the entry as an `i64`.
    fn bits(&mut self, entry: &str, Bits { field, part }: Bits) -> io::Result<String> {
        let place = self.assign(format!("getelementptr i8, ptr {entry}, i64 {}", field.offset))?;
        let mut value = self.assign(format!("load i{}, ptr {place}, align 1", field.size * 8))?;
        if field.size < 8 {
            value = self.assign(format!("zext i{} {value} to i64", field.size * 8))?;
        }
        let Some((lowest, count)) = part else { return Ok(value) };
        let shifted = self.assign(format!("lshr i64 {value}, {lowest}"))?;
        self.assign(format!("and i64 {shifted}, {}", (1 << count) - 1))
    }

    fn type_name(&self, kind: Type) -> &'static str {
        match kind {
            Type::Pointer => "ptr",
            Type::Size if self.triple.pointer_size() == 8 => "i64",
            Type::Int | Type::Size => "i32",
        }
    }

    fn name(&mut self, stem: &str) -> String {
        self.next_name += 1;
        format!("{stem}{}", self.next_name)
    }

    fn assign(&mut self, instruction: impl std::fmt::Display) -> io::Result<String> {
        let name = self.name("%v");
        writeln!(self.out, "  {name} = {instruction}").map(|()| name)
    }

    /// An output keeps a hardening property only if every object has it.
    fn finish(mut self) -> io::Result<()> {
        let (attributes, protections): (_, &[_]) = match self.triple.cpu() {
            _ if self.triple.is_windows() => ("", &[]),
            "x86_64" | "i386" => ("", &["cf-protection-branch", "cf-protection-return"]),
            "aarch64" | "aarch64_be" => (
                " \"branch-target-enforcement\" \"sign-return-address\"=\"non-leaf\" \"guarded-control-stack\"",
                &["branch-target-enforcement", "sign-return-address", "guarded-control-stack"],
            ),
            _ => ("", &[]),
        };
        writeln!(self.out)?;
        self.callees.values().try_for_each(|declaration| writeln!(self.out, "{declaration}"))?;
        writeln!(self.out, "\nattributes #0 = {{ nounwind uwtable{attributes} }}")?;
        let flags = protections.iter().map(|name| (name, 1)).chain([(&"PIC Level", 2)]);
        let numbers: Vec<_> = (0..=protections.len()).map(|number| format!("!{number}")).collect();
        writeln!(self.out, "!llvm.module.flags = !{{{}}}", numbers.join(", "))?;
        for (number, (name, value)) in numbers.iter().zip(flags) {
            writeln!(self.out, "{number} = !{{i32 8, !\"{name}\", i32 {value}}}")?;
        }
        let next = numbers.len();
        writeln!(self.out, "!llvm.ident = !{{!{next}}}\n!{next} = !{{!\"{SIGNATURE}\"}}")?;
        self.out.flush()
    }
}

fn field_type(field: &DataField) -> String {
    match field {
        DataField::Int { size, .. } => format!("i{}", size * 8),
        DataField::Pointer(_) | DataField::Null => "ptr".into(),
        DataField::Text(text) => format!("[{} x i8]", text.len()),
    }
}

fn structure(fields: &[DataField]) -> String {
    format!("{{ {} }}", fields.iter().map(field_type).collect::<Vec<_>>().join(", "))
}

/// Bytes as they stand between the quotes of an IR string.
struct Escaped<'a>(&'a [u8]);

impl std::fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => {
                std::fmt::Write::write_char(f, byte.into())
            }
            _ => write!(f, "\\{byte:02X}"),
        })
    }
}

struct Escaper<W>(W);

impl<W: Write> Write for Escaper<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write!(self.0, "{}", Escaped(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
