//! Cranelift backend that emits sandboxed code.
