// Hosts with small stacks, and hosts that switch stacks.
#include "host.h"
#include <setjmp.h>
#include <ucontext.h>

enum { KIBIBYTE = 1024, GUARD = 64 * KIBIBYTE };

static void on_small_thread(size_t size, void *(*routine)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    EQUAL(pthread_attr_setstacksize(&attributes, size), 0);
    EQUAL(pthread_create(&thread, &attributes, routine, NULL), 0);
    join(thread);
}

typedef struct {
    ucontext_t context, *scheduler;
    guest target;
    const char *function;
    long result;
} fiber;

static void resume(fiber *self) {
    ucontext_t scheduler;
    self->scheduler = &scheduler;
    swapcontext(&scheduler, &self->context);
}

static halite_error *yield(void *data, const halite_instance *caller, const halite_value *arguments,
                           halite_value *results) {
    fiber *self = data;
    swapcontext(&self->context, self->scheduler);
    return NULL;
}

static fiber *start_fiber(size_t size, void (*routine)(fiber *), guest target, const char *function) {
    char *stack = mmap(NULL, GUARD + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, GUARD, PROT_NONE);
    fiber *self = malloc(sizeof *self);
    *self = (fiber){.target = target, .function = function};
    getcontext(&self->context);
    self->context.uc_stack = (stack_t){.ss_sp = stack + GUARD, .ss_size = size};
    makecontext(&self->context, (void (*)(void))routine, 1, self);
    resume(self);
    return self;
}

static void call_and_yield(fiber *self) {
    self->result = call(self->target, self->function, callback(self->target, yield, self));
    setcontext(self->scheduler);
}

// A fiber that is suspended in a host function, unless the call timed out before it got there.
static fiber *suspended(guest target, const char *function) {
    return start_fiber(256 * KIBIBYTE, call_and_yield, target, function);
}

static long finish(fiber *self) {
    if (!self->result) resume(self);
    return self->result;
}

static halite_error *call_again(void *depth, const halite_instance *caller, const halite_value *arguments,
                                halite_value *results) {
    uint64_t function;
    OK(halite_module_export(library(), "call_back", &function));
    ++*(int *)depth;
    return halite_call(caller, function, "l:l", arguments, results);
}

static guest nesting;

static void *nest_without_end(void *unused) {
    int depth = 0;
    EQUAL(call(nesting, "call_back", callback(nesting, call_again, &depth)), AT_LIMIT);
    COMPARE(depth, >=, 1);
    reset(nesting);
    return NULL;
}

SCENARIO(nested_calls_stop_before_a_threads_stack_ends) {
    nesting = patient_guest();
    for (size_t size = 64; size <= 512; size *= 2) on_small_thread(size * KIBIBYTE, nest_without_end);
}

SCENARIO(nested_calls_stop_before_the_main_stack_ends) {
    nesting = patient_guest();
    // The limit counts from the top of the stack, where the environment lies.
    set_limit(RLIMIT_STACK, 192 * KIBIBYTE);
    IN_CHILD(nest_without_end(NULL));
}

static void nest_on_fiber(fiber *self) { nest_without_end(NULL), setcontext(self->scheduler); }

SCENARIO(nested_calls_stop_before_a_fibers_stack_ends) {
    nesting = patient_guest();
    for (size_t size = 64; size <= 512; size *= 2) start_fiber(size * KIBIBYTE, nest_on_fiber, nesting, NULL);
}

static void *check_guests(void *unused) { return check_that_guests_work(), NULL; }

static void check_guests_on_fiber(fiber *self) { check_that_guests_work(), setcontext(self->scheduler); }

SCENARIO(a_small_stack_is_enough_for_a_guest) {
    on_small_thread(128 * KIBIBYTE, check_guests);
    start_fiber(128 * KIBIBYTE, check_guests_on_fiber, (guest){0}, NULL);
}

// Calls a function with a return address in its own frame that leads nowhere, as at the base of some libraries' fibers.
void call_under_wild_frame(void (*function)(void));
__asm__("call_under_wild_frame: .cfi_startproc\n"
        "movabs $0xdeaddeaddeaddead, %rax; push %rax; call *%rdi; pop %rax; ret\n"
        ".cfi_endproc");

static void *check_guests_under_wild_frame(void *unused) { return call_under_wild_frame(check_that_guests_work), NULL; }

static guest called_in_handler;

static void call_guest(int number) { EQUAL(call(called_in_handler, "increment", 1), 2); }

// The return from a handler takes away the signal stack that its call has set up.
static void *overflow_after_calls_from_handlers(void *unused) {
    for (int round = 0; round < 2; round++, reset(called_in_handler)) {
        raise(SIGUSR1);
        EQUAL(call(called_in_handler, "overflow_stack", 0), TRAPPED);
        CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
    }
    return NULL;
}

SCENARIO(a_call_from_a_handler_leaves_no_thread_without_a_signal_stack) {
    called_in_handler = patient_guest();
    handle(SIGUSR1, call_guest);
    join(start_thread(overflow_after_calls_from_handlers, NULL));
}

SCENARIO(a_threads_first_call_may_come_from_a_stack_that_cannot_be_unwound) {
    check_guests_under_wild_frame(NULL);
    on_small_thread(256 * KIBIBYTE, check_guests_under_wild_frame);
}

SCENARIO(fibers_that_yield_in_host_functions_finish_in_any_order) {
    int orders[][3] = {{0, 1, 2}, {2, 1, 0}, {1, 0, 2}};
    guest guests[] = {patient_guest(), patient_guest(), patient_guest()};
    // Each guest has another count, so that one that ran with another's memory would show it.
    for (int i = 0; i < 3; i++)
        for (int calls = 0; calls < 10 * i; calls++) call(guests[i], "count", 0);
    for (int round = 0; round < COUNT(orders); round++) {
        fiber *fibers[3];
        for (int i = 0; i < 3; i++) fibers[i] = suspended(guests[i], "call_back_then_count");
        for (int *i = orders[round]; i < orders[round] + 3; i++) EQUAL(finish(fibers[*i]), 10 * *i + round + 1);
    }
    check_that_guests_work();
}

SCENARIO(a_fault_or_timeout_ends_only_its_own_fibers_call) {
    fiber *spinning = suspended(hasty_guest(), "call_back_then_spin");
    fiber *crashing = suspended(patient_guest(), "call_back_then_crash");
    fiber *counting = suspended(patient_guest(), "call_back_then_count");
    // The first fiber's timeout passes during this call.
    EQUAL(call(patient_guest(), "nap", 2 * haste_nanoseconds / 1000), 0);
    EQUAL(finish(crashing), TRAPPED);
    EQUAL(finish(spinning), TIMED_OUT);
    EQUAL(finish(counting), 1);
    check_that_guests_work();
}

static void *finish_here(void *self) { return (void *)finish(self); }

// A scheduler that steals work resumes a fiber on any thread.
SCENARIO(a_fiber_finishes_on_another_thread) {
    EQUAL((long)join(start_thread(finish_here, suspended(patient_guest(), "call_back_then_count"))), 1);
    EQUAL((long)join(start_thread(finish_here, suspended(patient_guest(), "call_back_then_crash"))), TRAPPED);
    EQUAL((long)join(start_thread(finish_here, suspended(hasty_guest(), "call_back_then_spin"))), TIMED_OUT);
    check_that_guests_work();
}

static halite_error *jump_out(void *place, const halite_instance *caller, const halite_value *arguments,
                              halite_value *results) {
    longjmp(*(jmp_buf *)place, 1);
}

// Lua and libpng raise their errors like this. The instance is lost, but nothing else is.
SCENARIO(other_instances_survive_a_longjmp_out_of_a_host_function) {
    static jmp_buf place;
    static guest lost;
    lost = patient_guest();
    if (!setjmp(place)) call(lost, "call_back", callback(lost, jump_out, &place));
    check_that_guests_work();
}
