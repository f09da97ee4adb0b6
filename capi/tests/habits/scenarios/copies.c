// A process with two copies of the runtime, as when two plug-ins each bring their own.
#include "host.h"
#include <dlfcn.h>

static void *copy;
static halite_module *module;

#define SECOND(name) ((typeof(name) *)dlsym(copy, #name))

static void load_second_copy(void) {
    CHECK(copy = dlopen(built("lib/libsecond.so"), RTLD_NOW | RTLD_LOCAL));
    CHECK(SECOND(halite_call) != halite_call);
    CHECK(!SECOND(halite_module_open)(built("library"), &module));
}

static long second_result(halite_error *error) { return FAILED + (long)SECOND(halite_error_get_kind)(error); }

// Calls a new instance of the second copy.
static long call_second(const char *name, long argument, bool is_hasty) {
    halite_config *config = SECOND(halite_config_new)();
    if (is_hasty) SECOND(halite_config_limit)(config, HALITE_LIMIT_NANOSECONDS, haste_nanoseconds);
    halite_instance *instance;
    halite_error *error;
    while ((error = SECOND(halite_instance_new)(module, config, &instance))) EQUAL(second_result(error), TIMED_OUT);
    uint64_t function;
    halite_value result;
    CHECK(!SECOND(halite_module_export)(module, name, &function));
    error = SECOND(halite_call)(instance, function, "l:l", &(halite_value){.i64 = argument}, &result);
    SECOND(halite_instance_free)(instance);
    return error ? second_result(error) : result.i64;
}

static void check_second_copy(void) {
    EQUAL(call_second("increment_on_thread", 1, false), 2);
    EQUAL(call_second("overflow_stack", 0, false), TRAPPED);
    EQUAL(call_second("spin", 0, true), TIMED_OUT);
    EQUAL(call_second("block", 0, true), TIMED_OUT);
}

SCENARIO(two_copies_take_turns_on_a_thread) {
    check_that_guests_work();
    load_second_copy();
    check_second_copy();
    check_that_guests_work();
    halite_secure_signal_handlers();
    check_second_copy();
    SECOND(halite_secure_signal_handlers)();
    check_that_guests_work();
    IN_CHILD(check_second_copy(), check_that_guests_work());
}

static halite_error *use_second_copy(void *data, const halite_instance *caller, const halite_value *arguments,
                                     halite_value *results) {
    check_second_copy();
    return NULL;
}

SCENARIO(a_host_function_of_one_copy_calls_the_other) {
    guest patient = patient_guest();
    load_second_copy();
    long function = callback(patient, use_second_copy, NULL);
    EQUAL(call(patient, "call_back_then_count", function), 1);
    EQUAL(call(patient, "call_back_then_crash", function), TRAPPED);
}

static void end_well(int number) { _exit(0); }

SCENARIO(the_hosts_fault_passes_through_both_copies) {
    handle(SIGSEGV, end_well);
    EQUAL(call(patient_guest(), "increment", 1), 2);
    load_second_copy();
    EQUAL(call_second("increment", 1, false), 2);
    halite_secure_signal_handlers();
    SECOND(halite_secure_signal_handlers)();
    *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
    CHECK(!"the host's crash was swallowed");
}

SCENARIO(one_copy_works_after_the_other_is_unloaded) {
    check_that_guests_work();
    load_second_copy();
    check_second_copy();
    SECOND(halite_module_free)(module);
    EQUAL(dlclose(copy), 0);
    check_that_guests_work();
    IN_CHILD(check_that_guests_work());
}
