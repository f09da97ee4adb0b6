// Hosts that cancel threads, change user, run in real time or lock their memory.
#include "host.h"
#include <sched.h>

static void *watch_stack(void *target) { return (void *)call(*(guest *)target, "watch_stack", 0); }

// Checks that the C library's own signals, which `disturb` causes, put nothing on the stack of a guest that is running.
static void check_that_the_guest_sees_nothing_of(void (*disturb)(pthread_t)) {
    int stop[2], ready[2];
    CHECK(!pipe(stop) && !pipe(ready));
    halite_config *config = patient_config();
    OK(halite_config_descriptor(config, 3, stop[0]));
    OK(halite_config_descriptor(config, 4, ready[1]));
    guest watcher = guest_of(library(), config);
    pthread_t thread = start_thread(watch_stack, &watcher);
    EQUAL(read(ready[0], &(char){0}, 1), 1);
    usleep(2000);
    disturb(thread);
    usleep(2000);
    EQUAL(write(stop[1], "", 1), 1);
    EQUAL((long)join(thread), 0);
}

static void cancel(pthread_t thread) { EQUAL(pthread_cancel(thread), 0); }

// From version 2.41, glibc sends a signal for a deferred cancellation too.
SCENARIO(cancelling_a_thread_shows_its_guest_nothing) { check_that_the_guest_sees_nothing_of(cancel); }

static void set_user(pthread_t unused) { EQUAL(seteuid(geteuid()), 0); }

SCENARIO(changing_user_shows_a_guest_nothing) { check_that_the_guest_sees_nothing_of(set_user); }

static sem_t has_entered;

static void *use_guests_while_cancelled(void *has_finished) {
    pthread_cancel(pthread_self());
    check_that_guests_work();
    guest made = guest_of(open_module("library"), patient_config());
    EQUAL(call(made, "nap", 1), 0);
    COMPARE(call(made, "take_files", 0), >, 0);
    EQUAL(call(made, "increment_on_thread", 1), 2);
    halite_instance_free(made.instance);
    *(bool *)has_finished = true;
    pthread_testcancel();
    return NULL;
}

SCENARIO(no_function_of_the_library_is_a_cancellation_point) {
    bool has_finished = false;
    CHECK(join(start_thread(use_guests_while_cancelled, &has_finished)) == PTHREAD_CANCELED && has_finished);
    check_that_guests_work();
}

static halite_error *sleep_briefly(void *data, const halite_instance *caller, const halite_value *arguments,
                                   halite_value *results) {
    sem_post(&has_entered);
    usleep(1000);
    return NULL;
}

static halite_error *end_thread(void *data, const halite_instance *caller, const halite_value *arguments,
                                halite_value *results) {
    pthread_exit(data);
}

static long host_function_address;

static void *call_back_until_cancelled(void *target) {
    for (;; pthread_testcancel()) call(*(guest *)target, "call_back", host_function_address);
    return NULL;
}

SCENARIO(a_thread_is_cancelled_while_it_sleeps_in_a_host_function) {
    guest busy = patient_guest();
    host_function_address = callback(busy, sleep_briefly, NULL);
    pthread_t thread = start_thread(call_back_until_cancelled, &busy);
    sem_wait(&has_entered);
    cancel(thread);
    CHECK(join(thread) == PTHREAD_CANCELED);
    halite_instance_free(busy.instance);
    check_that_guests_work();
}

SCENARIO(a_thread_exits_in_a_host_function) {
    guest busy = patient_guest();
    host_function_address = callback(busy, end_thread, &busy);
    CHECK(join(start_thread(call_back_until_cancelled, &busy)) == &busy);
    halite_instance_free(busy.instance);
    check_that_guests_work();
}

static void *block_in(void *target) {
    guest *busy = target;
    return (void *)call(*busy, "call_back_then_block", callback(*busy, post, &has_entered));
}

// The C library signals every thread, and waits until each has made the change.
SCENARIO(the_host_changes_user_while_a_guest_has_threads) {
    guest threaded = patient_guest();
    EQUAL(call(threaded, "start_sleepers", 1) + call(threaded, "start_spinners", 1), 2);
    EQUAL(call(threaded, "start_dozers", 1) + call(threaded, "increment_by_worker", 1), 3);
    EQUAL(seteuid(geteuid()), 0);
    EQUAL(call(threaded, "increment_by_worker", 2), 3);
    start_thread(block_in, &threaded);
    sem_wait(&has_entered);
    EQUAL(setegid(getegid()), 0);
}

static void check_user_of(pid_t thread) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/self/task/%d/status", thread);
    FILE *status = fopen(path, "r");
    for (long user; status && fgets(line, sizeof line, status);)
        if (sscanf(line, "Uid: %*d %ld", &user) == 1) EQUAL(user, geteuid());
    if (status) fclose(status);
}

SCENARIO(no_thread_keeps_the_privileges_that_the_host_drops) {
    check_that_guests_work();
    guest threaded = patient_guest();
    EQUAL(call(threaded, "increment_by_worker", 1), 2);
    become_another_user();
    each_other_thread(check_user_of);
    EQUAL(call(threaded, "increment_by_worker", 2), 3);
    check_that_guests_work();
}

SCENARIO(guests_work_in_an_empty_root_directory) {
    library();
    if (chroot(".")) skip("it takes root to change the root directory");
    become_another_user();
    check_that_guests_work();
    EQUAL(call(patient_guest(), "increment_on_thread", 1), 2);
}

// As in audio, the thread stays on one processor, where nothing else runs for as long as it wants to.
static void run_in_real_time(void) {
    cpu_set_t processors;
    CPU_ZERO(&processors);
    CPU_SET(sched_getcpu(), &processors);
    CHECK(!sched_setaffinity(0, sizeof processors, &processors));
    // The kernel ends the process if a thread computes for this many microseconds without sleeping.
    CHECK(!setrlimit(RLIMIT_RTTIME, &(struct rlimit){3000000, 3000000}));
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1})) skip("real-time scheduling is not permitted");
}

SCENARIO(timeouts_reach_a_real_time_thread) {
    library();
    run_in_real_time();
    check_that_guests_work();
}

SCENARIO(timeouts_reach_the_threads_that_a_real_time_thread_starts) {
    library();
    run_in_real_time();
    guest hasty = hasty_guest();
    for (int round = 0; round < 2; round++, reset(hasty)) EQUAL(call(hasty, "spin_on_threads", 2), TIMED_OUT);
}

static void check_resets(guest used) {
    for (int round = 0; round < 3; round++, reset(used)) {
        EQUAL(call(used, "leave_traces", 0), false);
        EQUAL(call(used, "count", 0), 1);
    }
}

static void check_with_locked_memory(int flags) {
    guest earlier = patient_guest();
    EQUAL(call(earlier, "leave_traces", 0), false);
    if (mlockall(flags)) skip("locking this much memory is not permitted");
    reset(earlier);
    check_resets(earlier);
    check_resets(patient_guest());
    check_that_guests_work();
}

SCENARIO(resets_work_after_mlockall) { check_with_locked_memory(MCL_CURRENT | MCL_FUTURE); }

SCENARIO(resets_work_after_mlockall_on_fault) { check_with_locked_memory(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT); }
