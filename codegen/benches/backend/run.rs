//! How fast the same IR runs natively and in a sandbox.

use crate::{KERNELS, Kernel, define, median, native_module, percent, sandboxed_module, target, timed};
use cranelift_codegen::Context;
use halite_runtime::{Config, Instance};

/// The bytes that a kernel may use.
const MEMORY_SIZE: usize = 8 << 20;
const PAGE_SIZE: u64 = 4096;
const ROUNDS: usize = 101;

pub fn report() {
    println!("| Kernel | Native | Sandboxed | At base zero |");
    println!("|---|--:|--:|--:|");
    let mut products = [1.0; 2];
    for kernel in &KERNELS {
        let times = measure(kernel);
        let ratios = [1, 2].map(|which| median(times.iter().map(|time| time[which] / time[0])));
        products = [0, 1].map(|which| products[which] * ratios[which]);
        let (native, [any, zero]) = (median(times.iter().map(|time| time[0])), ratios.map(percent));
        println!("| {} | {:.2} ms | {any} | {zero} |", kernel.name, native * 1e3);
    }
    let [any, zero] = products.map(|product| percent(product.powf(1.0 / KERNELS.len() as f64)));
    println!("| geometric mean | | {any} | {zero} |");
}

/// For each round, the times natively, at a base that is not zero, and at zero.
fn measure(kernel: &Kernel) -> Vec<[f64; 3]> {
    let (isa, context) = (&target(true), &mut Context::new());
    let mut module = native_module(isa);
    let id = define(&mut module, context, kernel.functions(0));
    module.finalize_definitions().unwrap();
    // SAFETY: every kernel has this signature, and the module never frees its code.
    let native: unsafe extern "C" fn(u64, u64) -> u64 =
        unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    let mut memory = vec![0u8; MEMORY_SIZE + PAGE_SIZE as usize];
    let memory = (memory.as_mut_ptr().expose_provenance() as u64).next_multiple_of(PAGE_SIZE);

    let mut module = sandboxed_module(isa);
    let id = define(&mut module, context, kernel.functions(0));
    let jit = module.load().unwrap();
    let entry = jit.func::<(u64, u64), u64>(id).unwrap();
    let mut guests = [false, true].map(|zero_base| {
        let instance = Instance::new(jit.module(), &Config::new().zero_base(zero_base)).unwrap();
        assert_eq!(instance.base() == 0, zero_base);
        (instance.alloc::<u8>(MEMORY_SIZE + PAGE_SIZE as usize).unwrap(), instance)
    });

    let round = |number: usize| {
        let (mut checksums, mut times) = ([0; 3], [0.0; 3]);
        for which in (number..number + 3).map(|turn| turn % 3) {
            (checksums[which], times[which]) = match which.checked_sub(1).map(|index| &mut guests[index]) {
                // SAFETY: a kernel touches only its first `MEMORY_SIZE` bytes.
                None => timed(|| unsafe { native(memory, kernel.size) }),
                Some((buffer, guest)) => {
                    let memory = buffer.ptr().offset().next_multiple_of(PAGE_SIZE);
                    timed(|| entry.call(guest, (memory, kernel.size)).unwrap())
                }
            };
        }
        assert_eq!(checksums, [checksums[0]; 3], "{} is miscompiled", kernel.name);
        times
    };
    (0..ROUNDS).map(round).collect()
}
