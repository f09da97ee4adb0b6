// The floating-point environments of host and guest have nothing to do with each other.
#include "host.h"
#include <fenv.h>
#include <xmmintrin.h>

// An environment has MXCSR in its low 16 bits, and above them the x87 control word and exception flags.
enum { DEFAULT = 0x037f1f80, ROUNDING_UP = 0x0b7f5f80 };

static const long UNUSUAL[] = {
    ROUNDING_UP,
    0x077f3f80, // Rounding down.
    0x007f9fc0, // Flushing to zero, and single precision.
    0x037b1d80, // Trapping on division by zero.
    0x037f1fbf, // With every exception flag raised.
};

static void set_environment(long environment) {
    unsigned short control = environment >> 16;
    __asm__ volatile("fnclex; fldcw %0" : : "m"(control));
    _mm_setcsr(environment & 0xffff);
}

static long environment(void) {
    unsigned short control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    return _mm_getcsr() | (long)control << 16;
}

// The same without MXCSR's exception flags, which any callee may raise.
static long controls(long environment) { return environment & ~0x3f; }

static halite_error *change_environment(void *wanted, const halite_instance *caller, const halite_value *arguments,
                                        halite_value *results) {
    set_environment(*(long *)wanted);
    return NULL;
}

static void check_arithmetic_of(const char *name) {
    halite_module *module = open_module(name);
    for (int i = 0; i < COUNT(UNUSUAL); i++) {
        set_environment(DEFAULT);
        guest made = guest_of(module, patient_config());
        set_environment(UNUSUAL[i]);
        EQUAL(call(made, "computes_as_by_default", 0), true);
        EQUAL(controls(environment()), controls(UNUSUAL[i]));
        set_environment(DEFAULT);
        EQUAL(call(made, "call_back_then_compute", callback(made, change_environment, (void *)&UNUSUAL[i])), true);
        halite_instance_free(made.instance);
    }
}

SCENARIO(a_guest_with_glibc_computes_as_by_default) { check_arithmetic_of("library"); }

SCENARIO(a_guest_with_no_c_library_computes_as_by_default) { check_arithmetic_of("bare"); }

SCENARIO(a_nacl32_guest_computes_as_by_default) { check_arithmetic_of("nacl32"); }

SCENARIO(a_nacl64_guest_computes_as_by_default) { check_arithmetic_of("nacl64"); }

SCENARIO(a_guest_starts_with_the_default_environment) {
    library();
    for (int i = 0; i < COUNT(UNUSUAL); i++) {
        set_environment(UNUSUAL[i]);
        guest made = patient_guest();
        EQUAL(call(made, "constructors_environment", 0), DEFAULT);
        EQUAL(call(made, "float_environment", 0), DEFAULT);
        EQUAL(call(made, "environment_of_new_thread", 0), DEFAULT);
        EQUAL(call(made, "set_rounding", FE_UPWARD), 0);
        reset(made);
        EQUAL(call(made, "float_environment", 0), DEFAULT);
        halite_instance_free(made.instance);
    }
}

SCENARIO(a_new_thread_inherits_its_creators_environment) {
    EQUAL(call(patient_guest(), "round_up_then_ask_new_thread", 0), ROUNDING_UP);
}

static halite_error *note_environment(void *seen, const halite_instance *caller, const halite_value *arguments,
                                      halite_value *results) {
    *(long *)seen = environment();
    return NULL;
}

SCENARIO(each_side_keeps_its_environment_across_a_host_function) {
    guest made = patient_guest();
    long seen, function = callback(made, note_environment, &seen);
    set_environment(UNUSUAL[2]);
    EQUAL(call(made, "round_up_then_call_back", function), ROUNDING_UP);
    EQUAL(controls(seen), UNUSUAL[2]);
    EQUAL(call(made, "crash", 0), TRAPPED);
    EQUAL(controls(environment()), UNUSUAL[2]);
}

static float operand;
extern const char x87_instruction[] __attribute__((visibility("hidden")));

// Leaves host addresses in the x87 unit. Some processors note the operand's only for an unmasked exception.
static __attribute__((noinline, noclone)) halite_error *use_x87(void *data, const halite_instance *caller,
                                                                const halite_value *arguments, halite_value *results) {
    set_environment(UNUSUAL[3]);
    __asm__ volatile("fld1; x87_instruction: fdivs %0; fnclex; ffree %%st(0); fincstp" : : "m"(operand));
    set_environment(DEFAULT);
    return NULL;
}

static void check_not_the_hosts(unsigned long pointers) {
    COMPARE((unsigned)pointers - (unsigned)(uintptr_t)x87_instruction, >, 64);
    COMPARE(pointers >> 32, !=, (unsigned)(uintptr_t)&operand);
}

SCENARIO(the_x87_pointers_show_no_host_address) {
    guest made = patient_guest();
    long function = callback(made, use_x87, NULL);
    use_x87(NULL, NULL, NULL, NULL);
    check_not_the_hosts(call(made, "x87_pointers", 0));
    check_not_the_hosts(call(made, "call_back_then_x87_pointers", function));
}
