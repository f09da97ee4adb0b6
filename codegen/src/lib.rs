//! A Cranelift backend whose output runs in a Halite sandbox.
//!
//! [`ObjectBuilder`], [`ObjectModule`] and [`ObjectProduct`] stand in for those of `cranelift-object`, so a front end
//! changes one `use` line, and [`JITBuilder`] and [`JITModule`] for those of `cranelift-jit`.
//! [`ObjectModule::load`] goes on to a verified module in memory:
//!
//! ```
//! use halite_codegen::cranelift_codegen::cursor::{Cursor, FuncCursor};
//! use halite_codegen::cranelift_codegen::ir::{AbiParam, InstBuilder, types::I64};
//! use halite_codegen::cranelift_module::{Linkage, Module};
//! use halite_codegen::halite_runtime::{Config, Instance};
//! use halite_codegen::{ObjectBuilder, ObjectModule};
//!
//! let mut module = ObjectModule::new(ObjectBuilder::for_host("square")?);
//! let mut context = module.make_context();
//! context.func.signature.params.push(AbiParam::new(I64));
//! context.func.signature.returns.push(AbiParam::new(I64));
//! let id = module.declare_function("square", Linkage::Export, &context.func.signature)?;
//!
//! let block = context.func.dfg.make_block();
//! let number = context.func.dfg.append_block_param(block, I64);
//! let mut cursor = FuncCursor::new(&mut context.func);
//! cursor.insert_block(block);
//! let product = cursor.ins().imul(number, number);
//! cursor.ins().return_(&[product]);
//! module.define_function(id, &mut context)?;
//!
//! let jit = module.load()?;
//! let mut instance = Instance::new(jit.module(), &Config::new())?;
//! assert_eq!(jit.func::<i64, i64>(id)?.call(&mut instance, 12)?, 144);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Neither Cranelift nor this crate is trusted: the verifier judges the final bytes. `docs/backend.md` and
//! `docs/jit.md` are the guides.

mod batch;
mod builtins;
pub mod clif;
mod data;
mod decode;
mod editable;
mod error;
pub mod filetest;
mod frames;
mod function;
mod info;
mod jit;
mod lift;
mod lines;
mod liveness;
mod load;
mod module;
mod part;
mod prepare;
mod product;
mod raw;
mod relocation;
mod symbols;
mod target;

pub use editable::ObjectParts;
pub use error::{Error, Result};
pub use halite_assembler::Target;
pub use halite_runtime::{Func, Params, Ptr, Results, Slice};
pub use info::{CallSite, FunctionInfo, SourceRange, StackMap, TrapSite};
pub use jit::{FunctionCode, JITBuilder, JITModule, Library, Symbol};
pub use load::Jit;
pub use module::{ObjectBuilder, ObjectModule};
pub use product::ObjectProduct;
pub use {cranelift_codegen, cranelift_module, halite_assembler, halite_runtime, object};

/// The version of this crate.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(doctest)]
#[doc = include_str!("../../docs/jit.md")]
struct JitGuide;
