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
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module};
use std::collections::HashMap;

/// Defines the functions of `source` in `module`. They import `print`.
pub fn translate(module: &mut impl Module, source: &str) -> Result<()> {
    module.declare_function("print", Linkage::Import, &signature(module, 1))?;
    let expressions = parse(source)?;
    let definitions = expressions.iter().map(|expression| declare(module, expression));
    let definitions = definitions.collect::<Result<Vec<_>>>()?;
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    for (id, parameters, body) in definitions {
        module.clear_context(&mut context);
        context.func.signature = signature(module, parameters.len());
        let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        Translator { module, builder, variables: HashMap::new() }.function(&parameters, body)?;
        module.define_function(id, &mut context)?;
    }
    Ok(())
}

/// The signature of a function with `count` parameters.
fn signature(module: &impl Module, count: usize) -> Signature {
    Signature { params: vec![AbiParam::new(I64); count], returns: vec![AbiParam::new(I64)], ..module.make_signature() }
}

/// Declares `(define (NAME PARAMETER...) BODY...)`, and returns its id, parameters and body.
fn declare<'a>(
    module: &mut impl Module,
    definition: &'a Expression<'a>,
) -> Result<(FuncId, Vec<&'a str>, &'a [Expression<'a>])> {
    let ("define", [head, body @ ..]) = split(definition)? else {
        bail!("line {}: expected a `define`", definition.line)
    };
    let (function, parameters) = split(head)?;
    ensure!(module.get_name(function).is_none(), "line {}: {function:?} is defined already", head.line);
    let id = module.declare_function(function, Linkage::Export, &signature(module, parameters.len()))?;
    Ok((id, parameters.iter().map(name).collect::<Result<_>>()?, body))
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

struct Translator<'a, M> {
    module: &'a mut M,
    builder: FunctionBuilder<'a>,
    variables: HashMap<&'a str, Variable>,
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

    /// The value of the last expression, or zero.
    fn sequence(&mut self, expressions: &'a [Expression<'a>]) -> Result<Value> {
        let zero = self.builder.ins().iconst(I64, 0);
        expressions.iter().try_fold(zero, |_, expression| self.expression(expression))
    }

    fn expression(&mut self, expression: &'a Expression<'a>) -> Result<Value> {
        let line = expression.line;
        match expression.form {
            Form::Number(number) => Ok(self.builder.ins().iconst(I64, number)),
            Form::Name(name) => {
                let variable = self.variables.get(name).with_context(|| format!("line {line}: {name:?} is not set"))?;
                Ok(self.builder.use_var(*variable))
            }
            Form::List(_) => match split(expression)? {
                ("do", body) => self.sequence(body),
                ("if", [condition, then, otherwise]) => self.choose(condition, [then, otherwise]),
                ("while", [condition, body @ ..]) => self.repeat(condition, body),
                ("set", [variable, value]) => {
                    let value = self.expression(value)?;
                    Ok(self.set(name(variable)?, value))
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
