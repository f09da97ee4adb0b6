// Hosts that call guests while a thread or the process ends, and hosts that end during a call.
#include "host.h"

static guest kept;

static void call_at_the_end(void) {
    EQUAL(call(kept, "count", 0), 2);
    check_that_guests_work();
    halite_instance_free(kept.instance);
}

SCENARIO(an_exit_handler_calls_guests) {
    atexit(call_at_the_end);
    kept = patient_guest();
    EQUAL(call(kept, "count", 0), 1);
    check_that_guests_work();
}

SCENARIO(an_exit_handler_is_the_first_to_call_a_guest) { atexit(check_that_guests_work); }

static void destroy(void *has_run) { call_at_the_end(), *(bool *)has_run = true; }

static void *call_now_and_at_the_end(void *has_run) {
    EQUAL(call(kept, "count", 0), 1);
    pthread_key_t key;
    pthread_key_create(&key, destroy);
    pthread_setspecific(key, has_run);
    return NULL;
}

SCENARIO(the_destructor_of_a_threads_key_calls_guests) {
    bool has_run = false;
    kept = patient_guest();
    join(start_thread(call_now_and_at_the_end, &has_run));
    CHECK(has_run);
}

static sem_t has_entered;

static void *keep_calling(void *function) {
    for (guest busy = hasty_guest();; reset(busy)) call(busy, function, callback(busy, post, &has_entered));
    return NULL;
}

// Gives the other threads time to meet whatever the end of the process has torn down.
static void linger(void) { usleep(2 * haste_nanoseconds / 1000); }

SCENARIO(the_process_exits_while_other_threads_are_in_calls) {
    atexit(linger);
    library();
    char *functions[] = {"call_back", "call_back_then_spin", "call_back_then_block", "call_back_then_crash"};
    for (int i = 0; i < COUNT(functions); i++) start_thread(keep_calling, functions[i]);
    for (int i = 0; i < COUNT(functions); i++) sem_wait(&has_entered);
    EQUAL(call(patient_guest(), "start_dozers", 2), 2);
}

static halite_error *exit_here(void *data, const halite_instance *caller, const halite_value *arguments,
                               halite_value *results) {
    exit(0);
}

static void exit_in(const char *function) {
    atexit(check_that_guests_work);
    guest patient = patient_guest();
    call(patient, function, callback(patient, exit_here, NULL));
    CHECK(!"the call returned");
}

SCENARIO(the_process_exits_in_a_host_function) { exit_in("call_back"); }

SCENARIO(the_process_exits_in_a_host_function_on_a_guests_thread) { exit_in("call_back_on_thread"); }

// The process would live on if the runtime kept a thread.
SCENARIO(the_process_ends_with_the_hosts_last_thread) {
    check_that_guests_work();
    pthread_exit(NULL);
}
