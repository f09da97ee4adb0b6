// All guests together leave the host room to work, and a host that has run out gets errors.
#include "host.h"
#include <limits.h>

enum { MOST_GUESTS = 40 };

// Has guests take all that they can until one gets nothing, or no more can be made.
static void check_greed(const char *function) {
    halite_template *source = template_of(library(), patient_config());
    guest guests[MOST_GUESTS];
    int count = 0;
    long first = 0, taken = LONG_MAX, failure = 0;
    for (; taken > 0 && count < MOST_GUESTS; count++) {
        guests[count].module = library();
        if ((failure = result_of(halite_template_instantiate(source, &guests[count].instance)))) break;
        taken = call(guests[count], function, 0);
        if (count == 0) first = taken;
        COMPARE(taken, >=, 0);
    }
    if (count == MOST_GUESTS) skip("this machine's limit is too high to reach");
    if (failure) EQUAL(failure, AT_LIMIT);
    COMPARE(first, >, 20);
    check_reserve();

    for (int i = 0; i < count; i++) reset(guests[i]);
    COMPARE(call(guests[0], function, 0), >=, first * 9 / 10);
    for (int i = 0; i < count; i++) halite_instance_free(guests[i].instance);
    check_that_guests_work();
}

SCENARIO(guests_leave_the_host_descriptors) {
    set_limit(RLIMIT_NOFILE, 1024);
    const char *functions[] = {"take_descriptors", "take_pipes", "take_files"};
    for (int i = 0; i < COUNT(functions); i++) check_greed(functions[i]);
}

SCENARIO(guests_leave_descriptors_to_a_host_that_has_many) {
    check_that_guests_work();
    set_limit(RLIMIT_NOFILE, 1024);
    for (int i = 0; i < 600; i++) CHECK(dup(2) >= 0);
    check_greed("take_descriptors");
}

SCENARIO(guests_leave_the_host_mappings) { check_greed("take_mappings_by_splitting"); }

SCENARIO(guests_leave_mappings_to_a_host_that_has_many) {
    library();
    exhaust_mappings(20000);
    check_greed("take_mappings");
}

SCENARIO(guests_leave_the_host_threads) {
    library();
    become_another_user();
    set_limit(RLIMIT_NPROC, 200);
    check_greed("take_threads");
}

SCENARIO(modules_need_no_descriptors_to_stay_open) {
    set_limit(RLIMIT_NOFILE, 128);
    guest guests[150];
    for (int i = 0; i < COUNT(guests); i++) guests[i] = guest_of(open_module("bare"), patient_config());
    check_reserve();
    for (int i = 0; i < COUNT(guests); i++) EQUAL(call(guests[i], "increment", i), i + 1);
}

// Tries everything that takes something from the kernel. Each step may fail, but none may crash, hang or lie.
static void try_everything(guest patient, guest hasty) {
    long result = call(patient, "increment_on_thread", 1);
    CHECK(result == 2 || result == -1 || is_error(result));
    call(patient, "start_sleepers", 3);
    CHECK(is_error(call(patient, "crash", 0)));
    result_of(halite_instance_reset(patient.instance));
    CHECK(is_error(call(hasty, "spin", 0)));
    result_of(halite_instance_reset(hasty.instance));

    halite_module *module;
    if (!result_of(halite_module_open(built("bare"), &module))) halite_module_free(module);
    halite_config *config = hasty_config();
    guest made = {library()};
    if (!result_of(halite_instance_new(library(), config, &made.instance))) {
        CHECK(is_error(call(made, "spin", 0)));
        halite_instance_free(made.instance);
    }
    halite_config_free(config);
}

static void check_recovery(guest patient, guest hasty) {
    reset(patient), reset(hasty);
    EQUAL(call(patient, "increment_on_thread", 1), 2);
    EQUAL(call(hasty, "spin", 0), TIMED_OUT);
    check_that_guests_work();
}

SCENARIO(running_out_of_mappings_is_an_error) {
    guest patient = patient_guest(), hasty = hasty_guest();
    exhaust_mappings(0);
    for (int spare = 0; spare < 16; spare++, release_mappings(1)) try_everything(patient, hasty);
    release_mappings(LONG_MAX);
    check_recovery(patient, hasty);
}

SCENARIO(running_out_of_descriptors_is_an_error) {
    guest patient = patient_guest(), hasty = hasty_guest();
    set_limit(RLIMIT_NOFILE, 64);
    while (dup(2) >= 0) {}
    for (int spare = 0; spare < 4; close(63 - spare++)) try_everything(patient, hasty);
    set_limit(RLIMIT_NOFILE, 1024);
    check_recovery(patient, hasty);
}

SCENARIO(running_out_of_threads_is_an_error) {
    guest patient = patient_guest(), hasty = hasty_guest();
    become_another_user();
    for (int limit = 1; limit <= 4; limit++) {
        set_limit(RLIMIT_NPROC, limit);
        try_everything(patient, hasty);
    }
    set_limit(RLIMIT_NPROC, 200);
    check_recovery(patient, hasty);
}

// The limit is for all of a user's processes. Past it, the kernel drops what a signal says of itself.
SCENARIO(timeouts_arrive_when_no_more_signals_can_be_queued) {
    check_that_guests_work();
    set_limit(RLIMIT_SIGPENDING, 0);
    check_that_guests_work();
}

// With no thread or timer to be had, a guest with a timeout must not be let in.
SCENARIO(a_timeout_that_cannot_be_kept_is_an_error) {
    library();
    become_another_user();
    set_limit(RLIMIT_NPROC, 1);
    set_limit(RLIMIT_SIGPENDING, 0);
    guest made = {library()};
    if (!result_of(halite_instance_new(library(), hasty_config(), &made.instance)))
        CHECK(is_error(call(made, "spin", 0)));
    set_limit(RLIMIT_NPROC, 200);
    set_limit(RLIMIT_SIGPENDING, 200);
    check_that_guests_work();
}
