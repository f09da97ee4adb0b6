//! Pebble's prompt. Each input is compiled into the one running sandbox, where its variables and functions stay.

use crate::host::{confine, explain, print};
use crate::syntax::{Expression, is_unfinished, parse};
use crate::translate;
use anyhow::Result;
use cranelift_module::default_libcall_names;
// These stand in for the types of `cranelift_jit`.
use halite_codegen::{JITBuilder, JITModule};
use std::io::{IsTerminal, Write, stdin, stdout};

/// Evaluates standard input until it ends. A mistake or a trap ends only its own input.
pub fn run() -> Result<()> {
    let mut builder = JITBuilder::new(default_libcall_names())?;
    builder.symbol("print", print).configure(confine).hotswap(true);
    let mut module = JITModule::new(builder);
    translate::import_print(&mut module)?;

    let (mut source, mut first_line) = (String::new(), 1);
    loop {
        if stdin().is_terminal() {
            write!(stdout(), "{}", if source.is_empty() { "> " } else { "  " })?;
            stdout().flush()?;
        }
        let is_over = stdin().read_line(&mut source)? == 0;
        if is_unfinished(&source) && !is_over {
            continue;
        }
        let evaluate_all = |all: Vec<_>| all.iter().try_for_each(|expression| evaluate(&mut module, expression));
        if let Err(error) = parse(&source, first_line).and_then(evaluate_all) {
            writeln!(stdout(), "error: {error}")?;
            module.instance()?.recover()?;
        }
        if is_over {
            return Ok(());
        }
        first_line += std::mem::take(&mut source).lines().count() as u32;
    }
}

/// Defines a function, perhaps anew, or shows the value of any other expression.
fn evaluate(module: &mut JITModule, expression: &Expression) -> Result<()> {
    let is_definition = translate::is_definition(expression);
    let definition = match is_definition {
        true => translate::declare(module, expression)?,
        false => translate::declare_top_level(module, expression)?,
    };
    if module.function_code(definition.id).is_some() {
        module.prepare_for_function_redefine(definition.id)?;
    }
    translate::define(module, &definition)?;
    module.finalize_definitions()?;
    if !is_definition {
        let value = module.func::<(), i64>(definition.id)?.call(module.instance()?, ()).map_err(explain)?;
        writeln!(stdout(), "= {value}")?;
    }
    Ok(())
}
