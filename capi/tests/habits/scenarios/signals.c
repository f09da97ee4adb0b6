// Hosts that block signals, wait for them and handle them.
#include "host.h"
#include <execinfo.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>

static void block_all_signals(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static bool is_blocked(int number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, number);
}

// A thread of the runtime that did not block the signal would take it, and the process would end.
static void check_that_sigwait_gets(int number) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, number);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), number);
    usleep(20000);
    EQUAL(sigwaitinfo(&wanted, NULL), number);
}

SCENARIO(sigwait_gets_signals_that_were_blocked_after_a_timeout) {
    check_that_guests_work();
    check_that_sigwait_gets(SIGTERM);
    check_that_sigwait_gets(SIGRTMIN + 1);
}

SCENARIO(sigwait_gets_signals_while_a_guest_has_threads) {
    guest threaded = patient_guest();
    EQUAL(call(threaded, "start_sleepers", 1) + call(threaded, "start_dozers", 1), 2);
    check_that_sigwait_gets(SIGTERM);
    check_that_sigwait_gets(SIGHUP);
}

SCENARIO(a_signal_that_the_host_blocks_stays_pending_through_calls) {
    block_all_signals();
    kill(getpid(), SIGTERM);
    check_that_guests_work();
    EQUAL(call(patient_guest(), "increment_on_thread", 1), 2);
    sigset_t pending;
    sigpending(&pending);
    CHECK(is_blocked(SIGTERM) && sigismember(&pending, SIGTERM));
}

static void *check_on_thread(void *unused) { return check_that_guests_work(), NULL; }

SCENARIO(guests_work_with_all_signals_blocked_from_the_start) {
    block_all_signals();
    check_that_guests_work();
    join(start_thread(check_on_thread, NULL));
}

SCENARIO(timeouts_arrive_after_the_host_blocks_all_signals) {
    guest hasty = hasty_guest();
    for (int round = 0; round < 2; round++, block_all_signals()) {
        EQUAL(call(hasty, "spin", 0), TIMED_OUT);
        reset(hasty);
        EQUAL(call(hasty, "block", 0), TIMED_OUT);
        reset(hasty);
    }
}

SCENARIO(faults_are_caught_after_the_host_blocks_all_signals) {
    guest patient = patient_guest();
    const char *faults[] = {"crash", "read_null", "overflow_stack"};
    for (int i = 0; i < COUNT(faults); i++, reset(patient)) {
        EQUAL(call(patient, "increment", 1), 2);
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        EQUAL(call(patient, faults[i], 0), TRAPPED);
    }
}

// Each of these blocks SIGSEGV without passing through `sigprocmask`.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
static void block_by_sighold(void) { CHECK(!sighold(SIGSEGV)); }
static void block_by_sigblock(void) { sigblock(~0); }
static void block_by_sigsetmask(void) { sigsetmask(~0); }

static void block_by_system_call(void) {
    CHECK(!syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(long){~0L}, NULL, sizeof(long)));
    halite_secure_signal_handlers();
}

static void check_a_fault_after(void (*block)(void)) {
    guest patient = patient_guest();
    EQUAL(call(patient, "increment", 1), 2);
    block();
    EQUAL(call(patient, "read_null", 0), TRAPPED);
    CHECK(is_blocked(SIGSEGV));
}

SCENARIO(faults_are_caught_after_sighold) { check_a_fault_after(block_by_sighold); }

SCENARIO(faults_are_caught_after_sigblock) { check_a_fault_after(block_by_sigblock); }

SCENARIO(faults_are_caught_after_sigsetmask) { check_a_fault_after(block_by_sigsetmask); }

SCENARIO(faults_are_caught_after_an_announced_raw_change_of_the_mask) { check_a_fault_after(block_by_system_call); }

static halite_error *block_signals_here(void *has_run, const halite_instance *caller, const halite_value *arguments,
                                        halite_value *results) {
    block_all_signals();
    *(bool *)has_run = true;
    return NULL;
}

SCENARIO(a_timeout_arrives_after_a_host_function_blocks_all_signals) {
    guest hasty = hasty_guest();
    for (bool has_run = false; !has_run; reset(hasty))
        EQUAL(call(hasty, "call_back_then_spin", callback(hasty, block_signals_here, &has_run)), TIMED_OUT);
}

static sem_t has_entered;

static void *spin_with_signals_blocked(void *target) {
    guest *busy = target;
    EQUAL(call(*busy, "increment", 1), 2);
    block_all_signals();
    return (void *)call(*busy, "call_back_then_spin", callback(*busy, post, &has_entered));
}

SCENARIO(cancellation_arrives_after_the_host_blocks_all_signals) {
    guest busy = patient_guest();
    halite_canceller *canceller;
    OK(halite_instance_canceller(busy.instance, &canceller));
    pthread_t thread = start_thread(spin_with_signals_blocked, &busy);
    sem_wait(&has_entered);
    usleep(10000);
    halite_cancel(canceller);
    EQUAL((long)join(thread), CANCELLED);
}

static void *take_every_signal(void *unused) {
    sigset_t all;
    sigfillset(&all);
    return (void *)(long)TEMP_FAILURE_RETRY(sigwaitinfo(&all, NULL));
}

SCENARIO(a_thread_that_waits_for_every_signal_gets_none_of_the_runtimes) {
    block_all_signals();
    pthread_t waiter = start_thread(take_every_signal, NULL);
    check_that_guests_work();
    kill(getpid(), SIGRTMAX);
    EQUAL((long)join(waiter), SIGRTMAX);
}

static volatile sig_atomic_t handled;

static void count_signal(int number) { handled++; }

SCENARIO(the_host_may_use_or_ignore_any_signal) {
    check_that_guests_work();
    handle(SIGURG, count_signal);
    check_that_guests_work();
    EQUAL(handled, 0);
    raise(SIGURG);
    EQUAL(handled, 1);
    // Daemons put every signal in a known state.
    void (*actions[])(int) = {SIG_IGN, SIG_DFL};
    for (int i = 0; i < COUNT(actions); i++) {
        for (int number = 1; number < NSIG; number++) signal(number, actions[i]);
        halite_secure_signal_handlers();
        check_that_guests_work();
    }
}

static halite_error *outsleep_the_timeout(void *has_run, const halite_instance *caller, const halite_value *arguments,
                                          halite_value *results) {
    EQUAL(usleep(3 * haste_nanoseconds / 1000), 0);
    *(bool *)has_run = true;
    return NULL;
}

SCENARIO(a_timeout_interrupts_none_of_the_hosts_system_calls) {
    guest hasty = hasty_guest();
    for (bool has_run = false; !has_run; reset(hasty))
        EQUAL(call(hasty, "call_back_then_spin", callback(hasty, outsleep_the_timeout, &has_run)), TIMED_OUT);
    // These calls end at about the time of their timeout.
    for (int early = 0; early < 400; early += 50, reset(hasty)) {
        call(hasty, "nap", haste_nanoseconds / 1000 - early);
        EQUAL(usleep(2000), 0);
    }
}

static void outsleep_in_handler(int number) {
    usleep(3 * haste_nanoseconds / 1000);
    handled++;
}

SCENARIO(a_timeout_that_passes_during_a_slow_handler_still_ends_the_call) {
    guest hasty = hasty_guest();
    CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = outsleep_in_handler, .sa_flags = SA_RESTART}, NULL));
    const char *functions[] = {"spin", "fill_pipe"};
    for (int i = 0; i < COUNT(functions); i++, reset(hasty)) {
        ualarm(haste_nanoseconds / 1000 / 5, 0);
        EQUAL(call(hasty, functions[i], 0), TIMED_OUT);
        while (handled == i) usleep(1000);
    }
}

static void *spin_in(void *target) {
    guest *busy = target;
    return (void *)call(*busy, "call_back_then_spin", callback(*busy, post, &has_entered));
}

// Garbage collectors stop the world like this, and wait until every thread has answered.
SCENARIO(a_signal_for_one_thread_arrives_during_a_long_call) {
    static guest guests[2];
    guests[0] = patient_guest(), guests[1] = patient_guest();
    EQUAL(call(guests[1], "start_sleepers", 1), 1);
    handle(SIGUSR1, count_signal);
    for (int i = 0; i < COUNT(guests); i++) {
        pthread_t thread = start_thread(spin_in, &guests[i]);
        sem_wait(&has_entered);
        usleep(10000);
        pthread_kill(thread, SIGUSR1);
        while (handled == i) usleep(1000);
    }
}

SCENARIO(the_host_may_replace_or_remove_its_signal_stack) {
    static char stack[64 << 10];
    guest patient = patient_guest();
    stack_t settings[] = {{.ss_sp = stack, .ss_size = sizeof stack}, {.ss_flags = SS_DISABLE}};
    for (int i = 0; i < COUNT(settings); i++, reset(patient)) {
        EQUAL(call(patient, "increment", 1), 2);
        CHECK(!sigaltstack(&settings[i], NULL));
        EQUAL(call(patient, "overflow_stack", 0), TRAPPED);
    }
}

static void take_backtrace(int number) {
    void *frames[64];
    handled += backtrace(frames, COUNT(frames)) > 0;
}

static void profile(const char *name) {
    halite_module *module = open_module(name);
    guest patient = guest_of(module, patient_config()), hasty = {module};
    // The first backtrace loads the unwinder, which a handler must not do.
    take_backtrace(0);
    handle(SIGPROF, take_backtrace);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (long value = 0; handled < 30; value++) EQUAL(call(patient, "increment", value), value + 1);
    // A nacl32 instance needs room below 4 GiB.
    halite_instance_free(patient.instance);
    for (hasty = guest_of(module, hasty_config()); handled < 45; reset(hasty)) EQUAL(call(hasty, "spin", 0), TIMED_OUT);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
}

SCENARIO(a_profiler_takes_backtraces) { profile("library"); }

SCENARIO(a_profiler_takes_backtraces_under_nacl32) { profile("nacl32"); }

SCENARIO(a_profiler_takes_backtraces_under_nacl64) { profile("nacl64"); }

// A crash reporter takes every fault for its own, as Python's faulthandler does.
static volatile sig_atomic_t is_hosts_crash;

static void report_crash(int number) { _exit(is_hosts_crash ? 0 : 3); }

static void check_crash_reporter(bool is_announced) {
    guest patient = patient_guest();
    EQUAL(call(patient, "increment", 1), 2);
    int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_NODEFER | SA_ONSTACK};
    for (int i = 0; i < COUNT(numbers); i++) CHECK(!sigaction(numbers[i], &action, NULL));
    if (is_announced) halite_secure_signal_handlers();
    EQUAL(call(patient, "read_null", 0), TRAPPED);
    check_that_guests_work();
    is_hosts_crash = true;
    *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
    CHECK(!"the host's crash was swallowed");
}

SCENARIO(a_later_crash_reporter_gets_only_the_hosts_faults) { check_crash_reporter(true); }

SCENARIO(a_crash_reporter_need_not_be_announced) { check_crash_reporter(false); }
