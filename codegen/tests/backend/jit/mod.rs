//! Definitions that are added to a running sandbox.

mod definitions;
mod diagnostics;
mod failures;
mod libraries;
mod live;

use crate::take_turn;
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module, default_libcall_names};
use halite_codegen::{JITBuilder, JITModule};

fn builder() -> JITBuilder {
    JITBuilder::new(default_libcall_names()).unwrap()
}

/// Runs `test` on a new module at each base, with each kind of return.
fn in_each_mode(set_up: impl Fn(&mut JITBuilder) -> &mut JITBuilder, mut test: impl FnMut(JITModule)) {
    for (zero_base, by_jump) in [(false, false), (false, true), (true, false), (true, true)] {
        let (_turn, mut builder) = (zero_base.then(take_turn), builder());
        set_up(&mut builder).configure(|config| config.zero_base(zero_base).return_by_jump(by_jump));
        let mut module = JITModule::new(builder);
        assert_eq!(module.instance().unwrap().base() == 0, zero_base);
        test(module);
    }
}

/// A function from one `i64`, `v0`, to another, `v9`. It calls the module's function `callee` as `fn0`.
fn unary(callee: FuncId, body: &str) -> String {
    let (signature, callee) = ("(i64) -> i64 system_v", callee.as_u32());
    format!(
        "function u0:0{signature} {{\nsig0 = {signature}\nfn0 = u0:{callee} sig0\nblock0(v0: i64):\n{body}\nreturn v9\n}}"
    )
}

/// The same, for one that calls nothing.
fn leaf(body: &str) -> String {
    unary(FuncId::from_u32(0), body)
}

/// Declares such a function.
fn declare(module: &mut impl Module, name: &str, linkage: Linkage) -> FuncId {
    module.declare_function(name, linkage, &crate::parse(&leaf("v9 = iadd v0, v0")).func.signature).unwrap()
}

/// Defines a function and finalises it.
fn add(module: &mut JITModule, name: &str, text: &str) -> FuncId {
    let id = crate::define(module, name, text);
    module.finalize_definitions().unwrap();
    id
}

fn call(module: &mut JITModule, id: FuncId, argument: i64) -> i64 {
    module.call(id, argument).unwrap()
}

fn define_data(
    module: &mut JITModule,
    name: &str,
    is_writable: bool,
    fill: impl FnOnce(&mut DataDescription),
) -> DataId {
    let (id, mut data) =
        (module.declare_data(name, Linkage::Local, is_writable, false).unwrap(), DataDescription::new());
    fill(&mut data);
    module.define_data(id, &data).unwrap();
    id
}

/// `text`, in which `gv0` is this data object.
fn with_data(data: DataId, text: String) -> String {
    text.replacen("block0", &format!("gv0 = symbol u1:{}\nblock0", data.as_u32()), 1)
}
