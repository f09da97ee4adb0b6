// One guest's limits hold, by whatever way it tries to get round them.
#include "host.h"
#include <sys/stat.h>

enum { MEBIBYTE = 1 << 20 };

static void check_closed_descriptors(const char *function, long rounds) {
    set_limit(RLIMIT_NOFILE, 1024);
    halite_config *config = patient_config();
    halite_config_limit(config, HALITE_LIMIT_DESCRIPTORS, 32);
    guest greedy = guest_of(library(), config);
    EQUAL(call(greedy, "increment_on_thread", 1), 2);
    long before = count_descriptors();
    COMPARE(call(greedy, function, rounds), >=, 20);
    COMPARE(count_descriptors(), <=, before + 32);
    reset(greedy);
    COMPARE(count_descriptors(), <=, before);
    COMPARE(call(greedy, "take_descriptors", 0), ==, 32);
}

SCENARIO(descriptors_that_are_closed_under_poll_still_count) { check_closed_descriptors("close_under_poll", 10); }

SCENARIO(descriptors_that_are_closed_under_read_still_count) { check_closed_descriptors("close_under_read", 60); }

SCENARIO(mappings_that_only_the_kernel_tells_apart_still_count) {
    halite_config *config = patient_config();
    halite_config_limit(config, HALITE_LIMIT_MAPPINGS, 100);
    guest greedy = guest_of(library(), config);
    long before = count_mappings();
    COMPARE(call(greedy, "take_mappings_by_joining", 2000), >, 20);
    // A gap between two of the guest's mappings is one of the kernel's too.
    COMPARE(count_mappings() - before, <=, 2 * 100);
}

// Without a limit, each of these guests would have 7.4 MiB of page tables.
static void check_page_tables(const char *function) {
    enum { LIMIT = 4 * MEBIBYTE };
    halite_config *config = patient_config();
    halite_config_limit(config, HALITE_LIMIT_MEMORY, LIMIT);
    halite_template *source = template_of(library(), config);
    guest greedy = instantiate(source);
    long before = process_status("VmPTE");
    COMPARE(call(greedy, function, 0), >, 10);
    COMPARE(process_status("VmPTE") - before, <=, LIMIT / 1024);
    reset(greedy);
    COMPARE(process_status("VmPTE") - before, <=, 256);
    COMPARE(call(greedy, function, 0), >, 10);
    // The template may keep the instance for later.
    halite_instance_free(greedy.instance);
    COMPARE(process_status("VmPTE") - before, <=, 256);
}

SCENARIO(page_tables_count_as_memory_and_go_at_a_reset) { check_page_tables("scatter_writes"); }

SCENARIO(page_tables_for_reading_count_too) { check_page_tables("scatter_reads"); }

SCENARIO(idle_instances_share_what_the_constructors_wrote) {
    halite_module *module = open_module("large");
    halite_template *source = template_of(module, patient_config());
    guest guests[9];
    long before = 0;
    for (int i = 0; i < COUNT(guests); i++) {
        guests[i].module = module;
        OK(halite_template_instantiate(source, &guests[i].instance));
        EQUAL(call(guests[i], "take", 50), 51);
        if (i == 0) before = process_status("RssAnon");
    }
    // The table has 30 MiB.
    COMPARE((process_status("RssAnon") - before) / (COUNT(guests) - 1), <, 3 * 1024);
    reset(guests[0]);
    EQUAL(call(guests[0], "take", 50), 51);
}

static bool is_any_running;

static void note_if_running(pid_t thread) {
    char path[64], state;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1) is_any_running |= state == 'R';
    if (file) fclose(file);
}

// Waits until no other thread has been found running, or waiting for a processor, for a good many looks in a row.
static void wait_until_quiet(void) {
    for (int quiet_looks = 0; quiet_looks < 50; quiet_looks = is_any_running ? 0 : quiet_looks + 1) {
        usleep(1000);
        is_any_running = false;
        each_other_thread(note_if_running);
    }
}

static void check_threads_between_calls(const char *function, long count) {
    halite_config *config = patient_config();
    long timeout = haste_nanoseconds, started;
    // The call itself has to finish in time.
    do halite_config_limit(config, HALITE_LIMIT_NANOSECONDS, timeout *= 2);
    while ((started = call(guest_of(library(), config), function, count)) == TIMED_OUT);
    EQUAL(started, count);
    wait_until_quiet();
}

SCENARIO(the_timeout_covers_threads_that_spin_between_calls) { check_threads_between_calls("start_spinners", 2); }

SCENARIO(a_worker_that_sleeps_between_calls_outlasts_the_timeout) {
    halite_config *config = patient_config();
    for (long timeout = 2 * haste_nanoseconds;; timeout *= 2) {
        halite_config_limit(config, HALITE_LIMIT_NANOSECONDS, timeout);
        guest pooled = guest_of(library(), config);
        if (call(pooled, "increment_by_worker", 1) == TIMED_OUT) continue;
        usleep(2 * timeout / 1000);
        if (call(pooled, "increment_by_worker", 2) == 3) return;
        COMPARE(timeout, <, 2000000000);
    }
}

static guest hasty_guest_with_files(long size) {
    int file = open("large", O_WRONLY | O_CREAT, 0666);
    CHECK(!ftruncate(file, size) && !close(file) && !mkfifo("fifo", 0666));
    halite_config *config = hasty_config();
    halite_config_dir(config, ".", true);
    return guest_of(library(), config);
}

// Work that ran to its end would have filled all this memory. A slower machine only fills less.
SCENARIO(a_timeout_ends_long_work_in_the_runtime) {
    enum { SIZE = 1536 * MEBIBYTE };
    guest hasty = hasty_guest_with_files(SIZE);
    const char *functions[] = {"map_file", "read_file", "read_zeros", "read_random", "populate", "move_mapping"};
    for (int i = 0; i < COUNT(functions); i++, reset(hasty)) {
        EQUAL(call(hasty, functions[i], SIZE), TIMED_OUT);
        if (process_status("VmHWM") > SIZE / 1024 * 9 / 10) fail(__FILE__, __LINE__, "%s ran to its end", functions[i]);
    }
}

SCENARIO(a_timeout_ends_every_kind_of_wait) {
    guest hasty = hasty_guest_with_files(0);
    const char *functions[] = {"open_fifo", "fill_pipe", "wait_for_lock"};
    for (int i = 0; i < COUNT(functions); i++, reset(hasty)) EQUAL(call(hasty, functions[i], 0), TIMED_OUT);
}

SCENARIO(a_timeout_ends_a_trace_that_nobody_reads) {
    int ends[2], log = dup(2);
    CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, 4096) == 4096);
    halite_config *config = hasty_config();
    halite_config_trace(config, true);
    guest traced = guest_of(library(), config);
    EQUAL(write(ends[1], (char[4096]){0}, 4096), 4096);
    dup2(ends[1], 2);
    long result = call(traced, "fill_pipe", 0);
    dup2(log, 2);
    EQUAL(result, TIMED_OUT);
}
