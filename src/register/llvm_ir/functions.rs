//! The bodies of a module's functions, as LLVM IR.

use super::IrWriter;
use crate::register::module::{Address, Bits, Call, Case, Function, Statement, Type, Value};
use std::fmt::Display;
use std::io::{self, Write};

impl<'a, W: Write> IrWriter<'a, W> {
    pub fn write_function(&mut self, function: &'a Function) -> io::Result<()> {
        let has_parameter = matches!(function.body[..], [Statement::CallParameter(_), ..]);
        let parameters = if has_parameter { "ptr %parameter" } else { "" };
        writeln!(self.out, "\ndefine internal void @{}({parameters}) #0 {{", function.name)?;
        // The loops keep their position here, so that they need no phi nodes.
        self.instruction("%cursor = alloca ptr")?;

        for statement in &function.body {
            match statement {
                Statement::Call(call) => self.write_call(call, "")?,
                Statement::CallIfSet { variable, call } => {
                    self.write_call_if_set(variable, call)?
                }
                Statement::CallParameter(arg) => self.write_call_of_parameter(arg)?,
                Statement::ForEachEntry(cases) => self.write_loop(cases)?,
            }
        }

        self.instruction("ret void")?;
        writeln!(self.out, "}}")
    }

    fn write_call_if_set(&mut self, variable: &str, call: &'a Call) -> io::Result<()> {
        let set = self.new_name("set");
        let done = self.new_name("done");

        let pointer = self.assign(format!("load ptr, ptr @{variable}"))?;
        let is_set = self.assign(format!("icmp ne ptr {pointer}, null"))?;
        self.branch(&is_set, &set, &done)?;

        self.label(&set)?;
        self.write_call(call, "")?;
        self.jump(&done)?;
        self.label(&done)
    }

    fn write_call_of_parameter(&mut self, arg: &Value) -> io::Result<()> {
        let parameter_type = self.parameter_type(arg);
        let value = self.value(arg, "")?;
        self.instruction(format!("call void %parameter({parameter_type} {value})"))
    }

    fn write_loop(&mut self, cases: &'a [Case]) -> io::Result<()> {
        let start = self.address(&Address::TableStart);
        let stop = self.address(&Address::TableStop);
        let stride = self.module.entries().layout.stride;
        let head = self.new_name("head");
        let body = self.new_name("body");
        let next = self.new_name("next");
        let done = self.new_name("done");

        self.instruction(format!("store ptr {start}, ptr %cursor"))?;
        self.jump(&head)?;

        self.label(&head)?;
        let entry = self.assign("load ptr, ptr %cursor")?;
        let has_more = self.assign(format!("icmp ult ptr {entry}, {stop}"))?;
        self.branch(&has_more, &body, &done)?;

        self.label(&body)?;
        for case in cases {
            self.write_case(case, &entry, &next)?;
        }
        self.jump(&next)?;

        self.label(&next)?;
        let following = self.assign(format!("getelementptr i8, ptr {entry}, i64 {stride}"))?;
        self.instruction(format!("store ptr {following}, ptr %cursor"))?;
        self.jump(&head)?;

        self.label(&done)
    }

    /// If the tests hold, the code makes the call and goes to `next`. Otherwise it falls through.
    fn write_case(&mut self, case: &'a Case, entry: &str, next: &str) -> io::Result<()> {
        let otherwise = self.new_name("otherwise");
        for test in &case.tests {
            let value = self.load_bits(entry, test.bits)?;
            let holds = self.new_name("holds");
            let is_equal = self.assign(format!("icmp eq i64 {value}, {}", test.expected))?;
            self.branch(&is_equal, &holds, &otherwise)?;
            self.label(&holds)?;
        }

        self.write_call(&case.call, entry)?;
        self.jump(next)?;
        self.label(&otherwise)
    }

    /// `entry` is the pointer to the current entry, and empty outside a loop.
    fn write_call(&mut self, call: &'a Call, entry: &str) -> io::Result<()> {
        let mut types = Vec::new();
        let mut args = Vec::new();
        for arg in &call.args {
            let parameter_type = self.parameter_type(arg);
            let value = self.value(arg, entry)?;
            types.push(parameter_type);
            args.push(format!("{parameter_type} {value}"));
        }

        let callee = &call.callee;
        let return_type = if call.result.is_some() { "ptr" } else { "void" };
        let declaration = format!("declare {return_type} @{callee}({})", types.join(", "));
        self.declarations.insert(callee, declaration);

        let instruction = format!("call {return_type} @{callee}({})", args.join(", "));
        let Some(variable) = &call.result else { return self.instruction(instruction) };
        let result = self.assign(instruction)?;
        self.instruction(format!("store ptr {result}, ptr @{variable}"))
    }

    /// Writes the instructions that compute `value`, if it needs any, and returns the operand.
    fn value(&mut self, value: &Value, entry: &str) -> io::Result<String> {
        match value {
            Value::Address(address) => Ok(self.address(address)),
            Value::Load(name) => self.assign(format!("load ptr, ptr @{name}")),
            Value::Constant(Type::Pointer, _) => Ok("null".into()),
            Value::Constant(_, number) => Ok(number.to_string()),
            Value::Entry(kind, bits) => {
                let wide = self.load_bits(entry, *bits)?;
                match self.type_name(*kind) {
                    "i64" => Ok(wide),
                    "ptr" => self.assign(format!("inttoptr i64 {wide} to ptr")),
                    narrow => self.assign(format!("trunc i64 {wide} to {narrow}")),
                }
            }
        }
    }

    /// Loads part of the entry as an `i64`.
    fn load_bits(&mut self, entry: &str, bits: Bits) -> io::Result<String> {
        let offset = bits.field.offset;
        let width = bits.field.size * 8;

        let pointer = self.assign(format!("getelementptr i8, ptr {entry}, i64 {offset}"))?;
        let mut value = self.assign(format!("load i{width}, ptr {pointer}, align 1"))?;
        if width < 64 {
            value = self.assign(format!("zext i{width} {value} to i64"))?;
        }
        if let Some(part) = bits.part {
            value = self.assign(format!("lshr i64 {value}, {}", part.lowest))?;
            value = self.assign(format!("and i64 {value}, {}", part.mask()))?;
        }
        Ok(value)
    }

    fn parameter_type(&self, arg: &Value) -> &'static str {
        match arg {
            Value::Address(_) | Value::Load(_) => "ptr",
            // Several 64-bit ABIs want an `int` extended by the caller.
            Value::Constant(Type::Int, _) | Value::Entry(Type::Int, _) => "i32 signext",
            Value::Constant(kind, _) | Value::Entry(kind, _) => self.type_name(*kind),
        }
    }

    fn type_name(&self, kind: Type) -> &'static str {
        match kind {
            Type::Pointer => "ptr",
            Type::Size if self.triple.pointer_size() == 8 => "i64",
            Type::Int | Type::Size => "i32",
        }
    }

    fn new_name(&mut self, stem: &str) -> String {
        self.name_count += 1;
        format!("{stem}{}", self.name_count)
    }

    /// Writes an instruction that has a result, and returns the result's name.
    fn assign(&mut self, instruction: impl Display) -> io::Result<String> {
        let name = self.new_name("%v");
        self.instruction(format!("{name} = {instruction}"))?;
        Ok(name)
    }

    fn jump(&mut self, label: &str) -> io::Result<()> {
        self.instruction(format!("br label %{label}"))
    }

    fn branch(&mut self, condition: &str, if_true: &str, if_false: &str) -> io::Result<()> {
        self.instruction(format!("br i1 {condition}, label %{if_true}, label %{if_false}"))
    }

    fn instruction(&mut self, instruction: impl Display) -> io::Result<()> {
        writeln!(self.out, "  {instruction}")
    }

    fn label(&mut self, label: &str) -> io::Result<()> {
        writeln!(self.out, "{label}:")
    }
}
