// Instances that meet in a granted directory are as separate as processes.
#include "host.h"

static halite_config *granting_config(void) {
    halite_config *config = patient_config();
    halite_config_dir(config, ".", true);
    return config;
}

// A recursive mutex knows its owner by thread id.
static void check_that_only_one_gets_the_mutex(guest first, guest second, const char *attempt) {
    EQUAL(call(first, "map_mutex", true), 0);
    EQUAL(call(second, "map_mutex", false), 0);
    EQUAL(call(first, attempt, 0), 0);
    EQUAL(call(second, attempt, 0), EBUSY);
}

SCENARIO(two_instances_cannot_hold_one_mutex) {
    halite_config *config = granting_config();
    check_that_only_one_gets_the_mutex(guest_of(library(), config), guest_of(library(), config), "try_mutex");
}

SCENARIO(two_instances_of_a_template_cannot_hold_one_mutex) {
    halite_template *source = template_of(library(), granting_config());
    guest first = instantiate(source), second = instantiate(source);
    check_that_only_one_gets_the_mutex(first, second, "try_mutex");
    reset(first), reset(second);
    check_that_only_one_gets_the_mutex(first, second, "try_mutex");
}

SCENARIO(threads_of_two_instances_cannot_hold_one_mutex) {
    halite_template *source = template_of(library(), granting_config());
    check_that_only_one_gets_the_mutex(instantiate(source), instantiate(source), "try_mutex_on_thread");
}

SCENARIO(instances_in_two_workers_cannot_hold_one_mutex) {
    halite_template *source = template_of(library(), granting_config());
    for (int worker = 0; worker < 2; worker++)
        IN_CHILD({
            guest own = instantiate(source);
            EQUAL(call(own, "map_mutex", worker == 0), 0);
            EQUAL(call(own, "try_mutex", 0), worker == 0 ? 0 : EBUSY);
        });
}

SCENARIO(a_forked_child_does_not_keep_a_guests_file_lock) {
    halite_config *config = granting_config();
    guest holder = guest_of(library(), config), rival = guest_of(library(), config);
    for (int ending = 0; ending < 3; ending++) {
        EQUAL(call(holder, "lock_file", 0), 0);
        // A child that drops its copy of the instance does not take the lock from the parent.
        IN_CHILD(halite_instance_free(holder.instance));
        EQUAL(call(rival, "lock_file", 0), -1);

        pid_t child = fork_child();
        while (!child) pause();
        if (ending == 0) EQUAL(call(holder, "close_locked_file", 0), 0);
        if (ending == 1) reset(holder);
        if (ending == 2) halite_instance_free(holder.instance);
        EQUAL(call(rival, "lock_file", 0), 0);
        EQUAL(call(rival, "close_locked_file", 0), 0);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
}
