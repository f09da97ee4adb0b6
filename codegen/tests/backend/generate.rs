//! Makes a random program from a list of choices. Fewer or smaller choices make a simpler one, so failures shrink.
//!
//! A program ends, has no undefined behaviour, and lets no address or NaN payload reach its results.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{AbiParam, AtomicRmwOp, Block, ConstantData, ExtFuncData, ExternalName, FuncRef, Function};
use cranelift_codegen::ir::{InstBuilder, JumpTableData, MemFlagsData, Signature, StackSlot, StackSlotData};
use cranelift_codegen::ir::{StackSlotKind, TrapCode, UserExternalName, UserFuncName, Value};
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

const INTEGERS: [Type; 4] = [I64, I32, I8, I16];
const SCALARS: [Type; 6] = [I64, I32, I8, I16, F64, F32];
const TYPES: [Type; 10] = [I64, I32, I8, I16, F64, F32, I128, I32X4, I8X16, I16X8];
/// The bytes of each function's memory that it uses.
const MEMORY_SIZE: i32 = 64;

pub struct Choices<'a>(pub std::slice::Iter<'a, u32>);

impl Choices<'_> {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next().map_or(0, |&choice| choice as usize % limit)
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub fn bits(&mut self) -> i64 {
        let random = (self.below(1 << 32) as i64) << 32 | self.below(1 << 32) as i64;
        self.pick(&[1, 0, -1, i64::MIN, random & 0xff, random, random, random])
    }
}

/// Functions `u0:0` and so on, each of which may call those before it. The last is `(i64, i64) -> i64` in System V.
pub fn program(choices: &mut Choices, config: TargetFrontendConfig) -> Vec<Function> {
    use CallConv::{Fast, PreserveAll, SystemV, Tail, Winch, WindowsFastcall};
    let count = 1 + choices.below(5);
    let mut functions = Vec::new();
    for index in 0..count {
        let mut signature = Signature::new(SystemV);
        if index == count - 1 {
            (signature.params, signature.returns) = (vec![AbiParam::new(I64); 2], vec![AbiParam::new(I64)]);
        } else {
            signature.call_conv = choices.pick(&[SystemV, Tail, Tail, Tail, Fast, WindowsFastcall, PreserveAll, Winch]);
            signature.params = (0..choices.below(14)).map(|_| AbiParam::new(choices.pick(&SCALARS))).collect();
            signature.returns.extend((signature.call_conv != PreserveAll).then_some(AbiParam::new(I64)));
        }
        let mut function = Function::with_name_signature(UserFuncName::user(0, index as u32), signature);
        let mut context = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut function, &mut context);
        // A frame may be larger than an unguarded step or displacement of the stack pointer.
        let sizes = [choices.pick(&[0, 0, 200, 20_000, 70_000]), MEMORY_SIZE as u32];
        let [_, memory] =
            sizes.map(|size| builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, 4)));
        let mut generator = Generator { builder, choices, callees: &functions, variables: Vec::new(), memory };
        generator.body();
        generator.builder.seal_all_blocks();
        generator.builder.finalize(config);
        functions.push(function);
    }
    functions
}

struct Generator<'a, 'c> {
    builder: FunctionBuilder<'a>,
    choices: &'a mut Choices<'c>,
    callees: &'a [Function],
    /// All stay live to the end, which fills the registers.
    variables: Vec<(Type, Variable)>,
    memory: StackSlot,
}

impl Generator<'_, '_> {
    fn body(&mut self) {
        let entry = self.builder.create_block();
        self.builder.append_block_params_for_function_params(entry);
        self.builder.switch_to_block(entry);
        for parameter in self.builder.block_params(entry).to_vec() {
            self.declare(parameter);
        }
        let extra: Vec<_> = (0..self.choices.below(16)).map(|_| self.choices.pick(&INTEGERS)).collect();
        for ty in TYPES.into_iter().chain(extra) {
            let value = self.constant(ty);
            self.declare(value);
        }
        for offset in (0..MEMORY_SIZE).step_by(8) {
            let value = self.value(I64);
            self.builder.ins().stack_store(I64, value, self.memory, offset);
        }
        self.statements(0);
        self.finish();
    }

    fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    fn declare(&mut self, value: Value) {
        let variable = self.builder.declare_var(self.type_of(value));
        self.builder.def_var(variable, value);
        self.variables.push((self.type_of(value), variable));
    }

    fn variable(&mut self, ty: Type) -> Variable {
        let suitable: Vec<_> = self.variables.iter().filter(|(own, _)| *own == ty).map(|&(_, id)| id).collect();
        self.choices.pick(&suitable)
    }

    fn value(&mut self, ty: Type) -> Value {
        let variable = self.variable(ty);
        self.builder.use_var(variable)
    }

    fn assign(&mut self, mut value: Value) {
        let ty = self.type_of(value);
        if ty.is_float() {
            let (is_nan, number) = (self.builder.ins().fcmp(FloatCC::Unordered, value, value), self.constant(ty));
            value = self.builder.ins().select(is_nan, number, value);
        }
        let variable = self.variable(ty);
        self.builder.def_var(variable, value);
    }

    fn constant(&mut self, ty: Type) -> Value {
        let bits = self.choices.bits();
        match ty {
            F32 => self.builder.ins().f32const(f32::from(bits as i16) / 8.0),
            F64 => self.builder.ins().f64const(f64::from(bits as i32) / 64.0),
            I128 => {
                let [low, high] = [(); 2].map(|()| self.constant(I64));
                self.builder.ins().iconcat(low, high)
            }
            _ if ty.is_vector() => {
                let bytes = ConstantData::from([bits, self.choices.bits()].map(i64::to_le_bytes).concat());
                let constant = self.builder.func.dfg.constants.insert(bytes);
                self.builder.ins().vconst(ty, constant)
            }
            _ => self.builder.ins().iconst(ty, (bits as u64 & u64::MAX >> (64 - ty.bits())) as i64),
        }
    }

    fn masked(&mut self, ty: Type, mask: i64) -> Value {
        let (value, mask) = (self.value(ty), self.builder.ins().iconst(ty, mask));
        self.builder.ins().band(value, mask)
    }

    fn condition(&mut self) -> Value {
        let ty = self.choices.pick(&TYPES[..7]);
        let (left, right) = (self.value(ty), self.value(ty));
        if ty.is_float() {
            let code = self.choices.pick(&[FloatCC::LessThan, FloatCC::Equal, FloatCC::NotEqual]);
            return self.builder.ins().fcmp(code, left, right);
        }
        self.builder.ins().icmp(self.choices.pick(IntCC::all()), left, right)
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.choices.below([24, 7, 4][depth as usize]) {
            match self.choices.below(if depth < 2 { 13 } else { 9 }) {
                0..=2 => self.arithmetic(),
                3 => self.conversion(),
                4 | 5 => self.access(),
                6 | 7 => self.call(),
                8 => self.rare_trap(),
                9 | 10 => self.switch(depth),
                11 => self.branch(depth),
                _ => self.repeat(depth),
            }
        }
    }

    fn arithmetic(&mut self) {
        let ty = self.choices.pick(&TYPES);
        let left = self.value(ty);
        let right = if self.choices.below(3) == 0 { self.constant(ty) } else { self.value(ty) };
        let (amount, condition) = (self.value(I32), self.condition());
        let ins = self.builder.ins();
        let result = match (ty.is_float(), self.choices.below(12)) {
            (_, 0) => ins.select(condition, left, right),
            (true, 1 | 2) => ins.fadd(left, right),
            (true, 3) => ins.fmul(left, right),
            (true, 4) => ins.fdiv(left, right),
            (true, 5) => ins.fmin(left, right),
            (true, 6) => ins.fneg(left),
            (true, 7) => ins.floor(left),
            (true, 8) => ins.nearest(left),
            (true, _) => ins.fcopysign(left, right),
            (_, 1) => ins.isub(left, right),
            (_, 2) if ty != I8X16 => ins.imul(left, right),
            (_, 3) => ins.bxor(left, right),
            (_, 4) => ins.ishl(left, amount),
            (_, 5) => ins.sshr(left, amount),
            (_, 6) => ins.ushr(left, amount),
            (_, 7) if ty.is_int() || ty == I8X16 => ins.popcnt(left),
            (_, 8) if ty.is_int() => ins.rotl(left, amount),
            (_, 8) if ty == I8X16 => ins.swizzle(left, right),
            (_, 9) if ty.is_int() => ins.clz(left),
            (_, 10) if ty != I128 => ins.umin(left, right),
            _ => ins.iadd(left, right),
        };
        self.assign(result);
    }

    fn conversion(&mut self) {
        let (integer, float, narrow) =
            (self.choices.pick(&[I64, I32]), self.choices.pick(&[F64, F32]), self.choices.pick(&[I8, I16]));
        let [whole, real, small, vector] = [integer, float, narrow, I32X4].map(|ty| self.value(ty));
        let (condition, lane) = (self.condition(), self.choices.below(4) as u8);
        let ins = self.builder.ins();
        let result = match self.choices.below(8) {
            0 => ins.uextend(integer, condition),
            1 => ins.sextend(integer, small),
            2 => ins.ireduce(narrow, whole),
            3 => ins.fcvt_from_sint(float, whole),
            4 => ins.fcvt_to_sint_sat(integer, real),
            5 => ins.fcvt_to_uint_sat(integer, real),
            6 => ins.extractlane(vector, lane),
            _ => ins.splat(narrow.by(128 / narrow.bits()).unwrap(), small),
        };
        self.assign(result);
    }

    /// Loads, stores or updates memory at a computed address.
    fn access(&mut self) {
        let ty = self.choices.pick(&TYPES);
        let index = self.masked(I64, i64::from(MEMORY_SIZE) - i64::from(ty.bytes()));
        let start = self.builder.ins().stack_addr(I64, self.memory, 0);
        let (address, value, flags) = (self.builder.ins().iadd(start, index), self.value(ty), MemFlagsData::new());
        let result = match self.choices.below(4) {
            0 | 1 => {
                self.builder.ins().store(flags, value, address, 0);
                return;
            }
            2 if INTEGERS.contains(&ty) => {
                let operation = self.choices.pick(&[AtomicRmwOp::Add, AtomicRmwOp::Xchg, AtomicRmwOp::Xor]);
                self.builder.ins().atomic_rmw(ty, flags, operation, address, value)
            }
            _ => self.builder.ins().load(ty, flags, address, 0),
        };
        self.assign(result);
    }

    fn rare_trap(&mut self) {
        let (value, code) = (self.value(I64), TrapCode::unwrap_user(1 + self.choices.below(200) as u8));
        let key = self.builder.ins().iconst(I64, self.choices.bits());
        let sum = self.builder.ins().iadd(value, key);
        self.builder.ins().trapz(sum, code);
    }

    /// A reference to one of the earlier functions that suit, and arguments for it.
    fn callee(&mut self, suits: impl Fn(&Signature) -> bool) -> Option<(FuncRef, Vec<Value>)> {
        let suitable: Vec<_> = self.callees.iter().filter(|callee| suits(&callee.signature)).collect();
        let callee = (!suitable.is_empty()).then(|| self.choices.pick(&suitable))?;
        let name: UserExternalName = callee.name.get_user()?.clone();
        let name = ExternalName::User(self.builder.func.declare_imported_user_function(name));
        let signature = self.builder.import_signature(callee.signature.clone());
        let reference =
            self.builder.import_function(ExtFuncData { name, signature, colocated: false, patchable: false });
        Some((reference, callee.signature.params.iter().map(|param| self.value(param.value_type)).collect()))
    }

    fn call(&mut self) {
        let Some((callee, arguments)) = self.callee(|_| true) else { return };
        let call = if self.choices.below(2) == 0 {
            self.builder.ins().call(callee, &arguments)
        } else {
            let signature = self.builder.func.dfg.ext_funcs[callee].signature;
            let address = self.builder.ins().func_addr(I64, callee);
            self.builder.ins().call_indirect(signature, address, &arguments)
        };
        if let Some(&result) = self.builder.inst_results(call).first() {
            self.assign(result);
        }
    }

    fn arms(&mut self, arms: &[Block], depth: u32) {
        let done = self.builder.create_block();
        for &arm in arms {
            self.builder.switch_to_block(arm);
            if self.choices.below(6) == 5 {
                self.builder.set_cold_block(arm);
            }
            self.statements(depth + 1);
            self.builder.ins().jump(done, &[]);
        }
        self.builder.switch_to_block(done);
    }

    fn branch(&mut self, depth: u32) {
        let (condition, arms) = (self.condition(), [(); 2].map(|()| self.builder.create_block()));
        self.builder.ins().brif(condition, arms[0], &[], arms[1], &[]);
        self.arms(&arms, depth);
    }

    fn switch(&mut self, depth: u32) {
        let arms: Vec<_> = (0..1 + self.choices.below(4)).map(|_| self.builder.create_block()).collect();
        let targets = arms.iter().cycle().take(arms.len() + self.choices.below(6));
        let targets: Vec<_> = targets.map(|&arm| self.builder.func.dfg.block_call(arm, &[])).collect();
        let table = self.builder.create_jump_table(JumpTableData::new(targets[0], &targets[1..]));
        let index = self.masked(I32, 7);
        self.builder.ins().br_table(index, table);
        self.arms(&arms, depth);
    }

    fn repeat(&mut self, depth: u32) {
        let [body, done] = [(); 2].map(|()| self.builder.create_block());
        let (rounds, left) = (self.masked(I32, 1), self.builder.append_block_param(body, I32));
        self.builder.ins().jump(body, &[rounds.into()]);
        self.builder.switch_to_block(body);
        self.statements(depth + 1);
        let one = self.builder.ins().iconst(I32, 1);
        let next = self.builder.ins().isub(left, one);
        self.builder.ins().brif(left, body, &[next.into()], done, &[]);
        self.builder.switch_to_block(done);
    }

    /// Returns a hash of every variable and all memory, or passes it to a tail call.
    fn finish(&mut self) {
        let mut hash = self.builder.ins().iconst(I64, 0);
        let words =
            (0..MEMORY_SIZE).step_by(8).map(|offset| self.builder.ins().stack_load(I64, I64, self.memory, offset));
        let mut words: Vec<_> = words.collect();
        for (ty, variable) in self.variables.clone() {
            let value = self.builder.use_var(variable);
            self.builder.ins().stack_store(I64, value, self.memory, 0);
            for offset in (0..ty.bytes() as i32).step_by(8) {
                words.push(self.builder.ins().stack_load(I64, I64, self.memory, offset));
            }
        }
        for word in words {
            let factor = self.builder.ins().iconst(I64, 0x100_0000_01b3);
            let scaled = self.builder.ins().imul(hash, factor);
            hash = self.builder.ins().bxor(scaled, word);
        }

        let signature = self.builder.func.signature.clone();
        let is_tail = |other: &Signature| [other.call_conv, signature.call_conv] == [CallConv::Tail; 2];
        let Some((callee, mut arguments)) = self.callee(is_tail) else {
            self.builder.ins().return_(&[hash][..signature.returns.len()]);
            return;
        };
        if let Some(argument) = arguments.iter_mut().rfind(|argument| self.type_of(**argument) == I64) {
            *argument = hash;
        }
        if self.choices.below(2) == 0 {
            self.builder.ins().return_call(callee, &arguments);
        } else {
            let signature = self.builder.func.dfg.ext_funcs[callee].signature;
            let address = self.builder.ins().func_addr(I64, callee);
            self.builder.ins().return_call_indirect(signature, address, &arguments);
        }
    }
}
