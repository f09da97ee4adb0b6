// A library that needs no C library, for every target. It reads no floating-point control word.

long increment(long value) { return value + 1; }

long spin(long unused) {
    for (;;) __asm__ volatile("");
}

long crash(long unused) { __builtin_trap(); }

// Whether arithmetic rounds to nearest, keeps denormal numbers and divides by zero without a trap.
long computes_as_by_default(long unused) {
    volatile float one = 1, three = 3, tiny = 0x1p-126f, zero = 0;
    volatile float third = one / three, negative_third = -one / three, denormal = tiny / 4, infinite = one / zero;
    return third == 0x1.555556p-2f && negative_third == -third && denormal * 4 == tiny && infinite > three;
}

long call_back_then_compute(long (*function)(long)) { return function(0), computes_as_by_default(0); }
