// Hosts that fork.
#include "host.h"

SCENARIO(a_child_uses_the_instances_that_it_inherits) {
    guest patient = patient_guest(), hasty = hasty_guest();
    EQUAL(call(patient, "count", 0), 1);
    EQUAL(call(hasty, "spin", 0), TIMED_OUT);
    reset(hasty);
    IN_CHILD({
        EQUAL(call(patient, "count", 0), 2);
        EQUAL(call(hasty, "spin", 0), TIMED_OUT);
        reset(patient);
        EQUAL(call(patient, "count", 0), 1);
        // A daemon forks twice.
        IN_CHILD(check_that_guests_work());
    });
    EQUAL(call(hasty, "spin", 0), TIMED_OUT);
}

static void check_that_no_writable_mapping_is_shared(void) {
    char line[512], access[5];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%*s %4s", access) == 1 && access[1] == 'w' && access[3] == 's')
            fail(__FILE__, __LINE__, "%s", line);
    fclose(maps);
}

SCENARIO(parent_and_child_share_no_writable_memory) {
    halite_template *source = template_of(library(), patient_config());
    guest used = instantiate(source), threaded = instantiate(source);
    EQUAL(call(threaded, "increment_on_thread", 1), 2);
    halite_instance_free(instantiate(source).instance);
    EQUAL(call(used, "count", 0), 1);
    check_that_no_writable_mapping_is_shared();
    IN_CHILD({
        EQUAL(call(used, "count", 0), 2);
        EQUAL(call(instantiate(source), "count", 0), 1);
        reset(used);
        reset(threaded);
        check_that_no_writable_mapping_is_shared();
    });
    EQUAL(call(used, "count", 0), 2);
    EQUAL(call(instantiate(source), "count", 0), 1);
    EQUAL(call(threaded, "increment_on_thread", 2), 3);
}

static halite_template *busy_template;
static atomic_bool is_over;

static void *serve_requests(void *unused) {
    while (!is_over) {
        guest request = instantiate(busy_template);
        call(request, "increment", 1);
        halite_instance_free(request.instance);
    }
    return NULL;
}

static void *make_everything_anew(void *unused) {
    while (!is_over) {
        halite_module *module = open_module("bare");
        halite_config *config = hasty_config();
        guest made = guest_of(module, config);
        call(made, "crash", 0);
        halite_instance_free(made.instance);
        halite_config_free(config);
        halite_module_free(module);
    }
    return NULL;
}

// Each lock of the runtime is likely to be held by another thread at one of these forks.
SCENARIO(a_child_works_whatever_other_threads_were_doing) {
    busy_template = template_of(library(), hasty_config());
    pthread_t threads[] = {start_thread(serve_requests, NULL), start_thread(make_everything_anew, NULL)};
    for (int round = 0; round < 40; round++)
        IN_CHILD({
            guest request = instantiate(busy_template);
            if (round % 10 == 0) EQUAL(call(request, "spin", 0), TIMED_OUT);
            long result = call(guest_of(open_module("bare"), hasty_config()), "increment", 1);
            CHECK(result == 2 || result == TIMED_OUT);
            halite_instance_free(request.instance);
        });
    is_over = true;
    for (int i = 0; i < COUNT(threads); i++) join(threads[i]);
}

SCENARIO(an_instance_with_threads_needs_a_reset_in_the_child) {
    guest threaded = patient_guest();
    EQUAL(call(threaded, "increment_by_worker", 1), 2);
    EQUAL(call(threaded, "start_dozers", 2), 2);
    IN_CHILD({
        CHECK(is_error(call(threaded, "increment_by_worker", 1)));
        CHECK(is_error(call(threaded, "increment", 1)));
        reset(threaded);
        EQUAL(call(threaded, "increment_by_worker", 2), 3);
        check_that_guests_work();
    });
    IN_CHILD(reset(threaded), EQUAL(call(threaded, "count", 0), 1));
    IN_CHILD(halite_instance_free(threaded.instance));
    EQUAL(call(threaded, "increment_by_worker", 3), 4);
}

static pid_t forked = -1;

static halite_error *fork_here(void *data, const halite_instance *caller, const halite_value *arguments,
                               halite_value *results) {
    forked = fork_child();
    return NULL;
}

SCENARIO(a_call_that_forks_returns_in_both_processes) {
    guest patient = patient_guest();
    EQUAL(call(patient, "call_back_then_count", callback(patient, fork_here, NULL)), 1);
    check_that_guests_work();
    if (forked) reap(forked);
}

SCENARIO(a_call_that_forks_times_out_in_both_processes) {
    guest hasty = hasty_guest();
    for (; forked < 0; reset(hasty))
        EQUAL(call(hasty, "call_back_then_spin", callback(hasty, fork_here, NULL)), TIMED_OUT);
    if (forked) reap(forked);
}

static halite_error *fork_then_call(void *other, const halite_instance *caller, const halite_value *arguments,
                                    halite_value *results) {
    forked = fork_child();
    EQUAL(call(*(guest *)other, "increment", 1), 2);
    return NULL;
}

SCENARIO(a_call_that_forks_times_out_after_the_child_has_called_another_guest) {
    guest hasty = hasty_guest(), patient = patient_guest();
    for (; forked < 0; reset(hasty))
        EQUAL(call(hasty, "call_back_then_spin", callback(hasty, fork_then_call, &patient)), TIMED_OUT);
    if (forked) reap(forked);
}

static sem_t has_entered;

static void *spin_in(void *target) {
    guest *busy = target;
    return (void *)call(*busy, "call_back_then_spin", callback(*busy, post, &has_entered));
}

SCENARIO(cancelling_in_the_child_leaves_the_parents_call_alone) {
    halite_canceller *canceller = halite_canceller_new();
    halite_config *config = patient_config();
    halite_config_canceller(config, canceller);
    guest busy = guest_of(library(), config), idle = guest_of(library(), config);
    pthread_t thread = start_thread(spin_in, &busy);
    sem_wait(&has_entered);
    IN_CHILD({
        pthread_t own = start_thread(spin_in, &idle);
        sem_wait(&has_entered);
        halite_cancel(canceller);
        EQUAL((long)join(own), CANCELLED);
        check_that_guests_work();
    });
    EQUAL(call(idle, "increment", 1), 2);
    EQUAL(pthread_tryjoin_np(thread, NULL), EBUSY);
    halite_cancel(canceller);
    EQUAL((long)join(thread), CANCELLED);
}

SCENARIO(a_program_that_the_host_runs_inherits_no_descriptor) {
    const char *count_inherited = "exit $(ls /proc/$$/fd | wc -l)";
    int before = system(count_inherited);
    guest greedy = hasty_guest(), other = patient_guest();
    call(greedy, "take_pipes", 0);
    COMPARE(call(other, "take_files", 0), >, 100);
    // The shell's own pipe comes and goes while it counts.
    COMPARE(WEXITSTATUS(system(count_inherited)), <=, WEXITSTATUS(before) + 2);
}
