//! Pebble's front end. It knows nothing of Halite, and works with any `cranelift_module::Module`.
//!
//! Every value is a 64-bit integer. Each instruction's source location is its line.

use crate::syntax::{Expression, Form, parse};
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, InstBuilder, MemFlagsData, Signature, SourceLoc, StackSlotData, StackSlotKind, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_module::{DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleError};
use std::collections::{HashMap, HashSet};

/// A function that is declared, and is still to be compiled.
pub struct Definition<'a> {
    pub id: FuncId,
    parameters: Vec<&'a str>,
    body: &'a [Expression<'a>],
    /// Whether it is an expression typed at the prompt, whose variables and arrays outlive it.
    is_top_level: bool,
}

/// Defines the functions of `source` in `module`. They import `print`.
pub fn translate(module: &mut impl Module, source: &str) -> Result<()> {
    let mut known = HashSet::from([import_print(module)?]);
    let (expressions, mut definitions) = (parse(source, 1)?, Vec::new());
    for expression in &expressions {
        let definition = declare(module, expression)?;
        ensure!(known.insert(definition.id), "line {}: this function is defined already", expression.line);
        definitions.push(definition);
    }
    definitions.iter().try_for_each(|definition| define(module, definition))
}

pub fn import_print(module: &mut impl Module) -> Result<FuncId> {
    Ok(module.declare_function("print", Linkage::Import, &signature(module, 1))?)
}

/// Compiles a function.
pub fn define(module: &mut impl Module, definition: &Definition) -> Result<()> {
    let &Definition { id, ref parameters, body, is_top_level } = definition;
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    context.func.signature = signature(module, parameters.len());
    let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    Translator { module, builder, variables: HashMap::new(), is_top_level }.function(parameters, body)?;
    Ok(module.define_function(id, &mut context)?)
}

/// The signature of a function with `count` parameters.
fn signature(module: &impl Module, count: usize) -> Signature {
    Signature { params: vec![AbiParam::new(I64); count], returns: vec![AbiParam::new(I64)], ..module.make_signature() }
}

/// Whether `expression` is `(define (NAME PARAMETER...) BODY...)`.
pub fn is_definition(expression: &Expression) -> bool {
    matches!(split(expression), Ok(("define", _)))
}

/// Declares the function of such a `definition`.
pub fn declare<'a>(module: &mut impl Module, definition: &'a Expression<'a>) -> Result<Definition<'a>> {
    let ("define", [head, body @ ..]) = split(definition)? else {
        bail!("line {}: expected a `define`", definition.line)
    };
    let (function, parameters) = split(head)?;
    let id = module.declare_function(function, Linkage::Export, &signature(module, parameters.len()));
    let id = id.ok().with_context(|| format!("line {}: {function:?} has other parameters already", head.line))?;
    Ok(Definition { id, parameters: parameters.iter().map(name).collect::<Result<_>>()?, body, is_top_level: false })
}

/// Declares a function that evaluates `expression`.
pub fn declare_top_level<'a>(module: &mut impl Module, expression: &'a Expression<'a>) -> Result<Definition<'a>> {
    let id = module.declare_anonymous_function(&signature(module, 0))?;
    Ok(Definition { id, parameters: Vec::new(), body: std::slice::from_ref(expression), is_top_level: true })
}

/// The name that a list starts with, and the rest.
fn split<'a>(expression: &'a Expression<'a>) -> Result<(&'a str, &'a [Expression<'a>])> {
    match &expression.form {
        Form::List(items) if !items.is_empty() => Ok((name(&items[0])?, &items[1..])),
        _ => bail!("line {}: expected a list that starts with a name", expression.line),
    }
}

fn name<'a>(expression: &Expression<'a>) -> Result<&'a str> {
    let Form::Name(name) = expression.form else { bail!("line {}: expected a name", expression.line) };
    Ok(name)
}

/// The data object of a variable that was set at the prompt. No function has a space in its name.
fn global(variable: &str) -> String {
    format!("variable {variable}")
}

struct Translator<'a, M> {
    module: &'a mut M,
    builder: FunctionBuilder<'a>,
    variables: HashMap<&'a str, Variable>,
    is_top_level: bool,
}

impl<'a, M: Module> Translator<'a, M> {
    fn function(mut self, parameters: &[&'a str], body: &'a [Expression<'a>]) -> Result<()> {
        let entry = self.builder.create_block();
        self.builder.append_block_params_for_function_params(entry);
        self.builder.switch_to_block(entry);
        for (name, value) in parameters.iter().zip(self.builder.block_params(entry).to_vec()) {
            self.set(name, value);
        }
        let result = self.sequence(body)?;
        self.builder.ins().return_(&[result]);
        self.builder.seal_all_blocks();
        self.builder.finalize(self.module.target_config());
        Ok(())
    }

    fn set(&mut self, name: &'a str, value: Value) -> Value {
        let variable = *self.variables.entry(name).or_insert_with(|| self.builder.declare_var(I64));
        self.builder.def_var(variable, value);
        value
    }

    /// The address of a data object, which starts as `count` zeros unless it exists already.
    fn words(&mut self, id: DataId, count: usize) -> Result<Value> {
        let mut zeros = DataDescription::new();
        zeros.define_zeroinit(8 * count);
        match self.module.define_data(id, &zeros) {
            Ok(()) | Err(ModuleError::DuplicateDefinition(_)) => Ok(self.address(id)),
            Err(error) => Err(error.into()),
        }
    }

    fn address(&mut self, id: DataId) -> Value {
        let symbol = self.module.declare_data_in_func(id, self.builder.func);
        self.builder.ins().symbol_value(I64, symbol)
    }

    /// The value of the last expression, or zero.
    fn sequence(&mut self, expressions: &'a [Expression<'a>]) -> Result<Value> {
        let zero = self.builder.ins().iconst(I64, 0);
        expressions.iter().try_fold(zero, |_, expression| self.expression(expression))
    }

    fn expression(&mut self, expression: &'a Expression<'a>) -> Result<Value> {
        let line = expression.line;
        match expression.form {
            Form::Number(number) => Ok(self.builder.ins().iconst(I64, number)),
            Form::Name(name) => match (self.variables.get(name), self.module.get_name(&global(name))) {
                (Some(&variable), _) => Ok(self.builder.use_var(variable)),
                (_, Some(FuncOrDataId::Data(id))) => {
                    let address = self.address(id);
                    Ok(self.builder.ins().load(I64, MemFlagsData::trusted(), address, 0))
                }
                _ => bail!("line {line}: {name:?} is not set"),
            },
            Form::List(_) => match split(expression)? {
                ("do", body) => self.sequence(body),
                ("if", [condition, then, otherwise]) => self.choose(condition, [then, otherwise]),
                ("while", [condition, body @ ..]) => self.repeat(condition, body),
                ("set", [variable, value]) if self.is_top_level => {
                    let value = self.expression(value)?;
                    let id = self.module.declare_data(&global(name(variable)?), Linkage::Local, true, false)?;
                    let address = self.words(id, 1)?;
                    self.builder.ins().store(MemFlagsData::trusted(), value, address, 0);
                    Ok(value)
                }
                ("set", [variable, value]) => {
                    let value = self.expression(value)?;
                    Ok(self.set(name(variable)?, value))
                }
                ("array", [Expression { form: Form::Number(length @ 0..100_000), .. }]) if self.is_top_level => {
                    let id = self.module.declare_anonymous_data(true, false)?;
                    self.words(id, *length as usize)
                }
                ("array", [Expression { form: Form::Number(length @ 0..100_000), .. }]) => {
                    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * *length as u32, 3);
                    let slot = self.builder.create_sized_stack_slot(slot);
                    Ok(self.builder.ins().stack_addr(I64, slot, 0))
                }
                (operator, operands) => {
                    let operands = operands.iter().map(|operand| self.expression(operand));
                    let operands = operands.collect::<Result<Vec<_>>>()?;
                    self.builder.set_srcloc(SourceLoc::new(line));
                    let missing = || format!("line {line}: no {operator:?} takes {} operands", operands.len());
                    self.apply(operator, &operands).with_context(missing)
                }
            },
        }
    }

    fn apply(&mut self, operator: &str, operands: &[Value]) -> Option<Value> {
        Some(match (operator, operands) {
            ("+", &[left, right]) => self.builder.ins().iadd(left, right),
            ("-", &[left, right]) => self.builder.ins().isub(left, right),
            ("*", &[left, right]) => self.builder.ins().imul(left, right),
            ("/", &[left, right]) => self.builder.ins().sdiv(left, right),
            ("<" | "=", &[left, right]) => {
                let code = if operator == "<" { IntCC::SignedLessThan } else { IntCC::Equal };
                let truth = self.builder.ins().icmp(code, left, right);
                self.builder.ins().uextend(I64, truth)
            }
            ("load", &[array, index]) => {
                let address = self.element(array, index);
                self.builder.ins().load(I64, MemFlagsData::new(), address, 0)
            }
            ("store", &[array, index, value]) => {
                let address = self.element(array, index);
                self.builder.ins().store(MemFlagsData::new(), value, address, 0);
                value
            }
            _ => self.call(operator, operands)?,
        })
    }

    /// There is no bounds check.
    fn element(&mut self, array: Value, index: Value) -> Value {
        let offset = self.builder.ins().imul_imm_s(index, 8);
        self.builder.ins().iadd(array, offset)
    }

    fn call(&mut self, function: &str, arguments: &[Value]) -> Option<Value> {
        let FuncOrDataId::Func(id) = self.module.get_name(function)? else { return None };
        (self.module.declarations().get_function_decl(id).signature.params.len() == arguments.len()).then(|| {
            let callee = self.module.declare_func_in_func(id, self.builder.func);
            let call = self.builder.ins().call(callee, arguments);
            self.builder.inst_results(call)[0]
        })
    }

    fn choose(&mut self, condition: &'a Expression<'a>, arms: [&'a Expression<'a>; 2]) -> Result<Value> {
        let [then, otherwise, done] = [(); 3].map(|()| self.builder.create_block());
        let condition = self.expression(condition)?;
        self.builder.ins().brif(condition, then, &[], otherwise, &[]);
        for (block, arm) in [then, otherwise].into_iter().zip(arms) {
            self.builder.switch_to_block(block);
            let value = self.expression(arm)?;
            self.builder.ins().jump(done, &[value.into()]);
        }
        let result = self.builder.append_block_param(done, I64);
        self.builder.switch_to_block(done);
        Ok(result)
    }

    fn repeat(&mut self, condition: &'a Expression<'a>, body: &'a [Expression<'a>]) -> Result<Value> {
        let [test, again, done] = [(); 3].map(|()| self.builder.create_block());
        self.builder.ins().jump(test, &[]);
        self.builder.switch_to_block(test);
        let condition = self.expression(condition)?;
        self.builder.ins().brif(condition, again, &[], done, &[]);
        self.builder.switch_to_block(again);
        self.sequence(body)?;
        self.builder.ins().jump(test, &[]);
        self.builder.switch_to_block(done);
        Ok(condition)
    }
}
