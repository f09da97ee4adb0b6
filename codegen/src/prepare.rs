//! Small changes to a function's IR that suit it to a sandbox, made before Cranelift compiles it.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{ExtFuncData, Function, GlobalValueData, Inst, InstBuilder, InstructionData, Opcode};
use cranelift_codegen::ir::{SigRef, Signature};
use cranelift_codegen::isa::CallConv;

/// A symbol plus a larger offset than this might not fit in 32 bits.
const NEAR: u64 = 1 << 24;

pub fn prepare(function: &mut Function) {
    // The linker puts everything within reach of a direct call, which needs no guard.
    for callee in function.dfg.ext_funcs.values_mut() {
        callee.colocated = true;
    }
    for value in function.global_values.values_mut() {
        if let GlobalValueData::Symbol { offset, colocated, .. } = value {
            *colocated |= offset.bits().unsigned_abs() < NEAR;
        }
    }
    for inst in (0..function.dfg.num_insts() as u32).map(Inst::from_u32) {
        match function.dfg.insts[inst].opcode() {
            Opcode::GetReturnAddress => truncate_return_address(function, inst),
            Opcode::Call | Opcode::CallIndirect => expect_clobbers(function, inst),
            _ => {}
        }
    }
}

/// What keeps a function from running on `nacl64`.
pub fn why_not_nacl(function: &Function) -> Option<&'static str> {
    let mut insts = function.layout.blocks().flat_map(|block| function.layout.block_insts(block));
    insts.find_map(|inst| match function.dfg.insts[inst].opcode() {
        Opcode::GetPinnedReg | Opcode::SetPinnedReg => Some("uses the pinned register, which holds nacl64's base"),
        Opcode::TlsValue => Some("uses thread-local data, which nacl64 lacks"),
        _ => None,
    })
}

/// A return address on the stack includes the sandbox's base. Every other address is an offset, so it becomes one too.
fn truncate_return_address(function: &mut Function, inst: Inst) {
    if function.layout.inst_block(inst).is_some() && function.dfg.ctrl_typevar(inst) == I64 {
        let mut cursor = FuncCursor::new(function).at_inst(inst);
        cursor.use_srcloc(inst);
        let address = cursor.ins().get_return_address(I64);
        let mask = cursor.ins().iconst(I64, i64::from(u32::MAX));
        function.replace(inst).band(address, mask);
    }
}

/// A sandboxed return needs a register, so no callee keeps them all. `preserve_all` passes arguments as System V does,
/// and the caller may as well expect System V's clobbers. A `try_call` expects the worst already.
fn expect_clobbers(function: &mut Function, inst: Inst) {
    let dfg = &mut function.dfg;
    let callee = match dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } => dfg.ext_funcs.get(func_ref).map(|callee| callee.signature),
        InstructionData::CallIndirect { sig_ref, .. } => Some(sig_ref),
        _ => None,
    };
    let preserves_all = |signature: &&Signature| signature.call_conv == CallConv::PreserveAll;
    let Some(signature) = callee.and_then(|callee| dfg.signatures.get(callee)).filter(preserves_all) else { return };
    let signature: SigRef = dfg.signatures.push(Signature { call_conv: CallConv::SystemV, ..signature.clone() });
    match &mut dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } => {
            *func_ref = dfg.ext_funcs.push(ExtFuncData { signature, ..dfg.ext_funcs[*func_ref].clone() });
        }
        InstructionData::CallIndirect { sig_ref, .. } => *sig_ref = signature,
        _ => {}
    }
}
