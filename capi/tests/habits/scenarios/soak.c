// Everything at once, near the kernel's limits, and nothing left at the end. `scripts/soak` runs it for longer.
#include "host.h"
#include <execinfo.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

enum { WORKERS = 3, HELD = 3 };

static halite_template *patient, *hasty;
static void *bare_bytes;
static size_t bare_size;
static atomic_bool is_over;
static atomic_long requests, refusals, timeouts, forks, samples;

// Whether a step succeeded. So close to the limits it may be refused, but it may not fail in any other way.
static bool is_admitted(long result) {
    refusals += result == AT_LIMIT;
    timeouts += result == TIMED_OUT;
    if (result != AT_LIMIT && result != TIMED_OUT && is_error(result)) fail(__FILE__, __LINE__, "error %ld", result);
    return !is_error(result);
}

static void expect(guest target, const char *function, long argument, long wanted) {
    long result = call(target, function, argument);
    if (result == wanted) timeouts += wanted == TIMED_OUT;
    else if (result != AT_LIMIT) fail(__FILE__, __LINE__, "%s returned %ld, not %ld", function, result, wanted);
}

static guest try_instantiating(const halite_template *source) {
    guest made = {library()};
    is_admitted(result_of(halite_template_instantiate(source, &made.instance)));
    return made;
}

#define ONE_OF(seed, ...) ((const char *[]){__VA_ARGS__})[rand_r(seed) % COUNT(((const char *[]){__VA_ARGS__}))]

// Each kind of request gets a new instance with no timeout.
typedef void request(guest, unsigned *seed);

static void compute(guest target, unsigned *seed) {
    for (int calls = 1; calls <= 100; calls++) expect(target, "count", 0, calls);
    expect(target, "computes_as_by_default", 0, true);
}

static void trap(guest target, unsigned *seed) {
    expect(target, ONE_OF(seed, "crash", "read_null", "overflow_stack"), 0, TRAPPED);
    if (is_admitted(result_of(halite_instance_reset(target.instance)))) expect(target, "increment", 1, 2);
}

static void be_greedy(guest target, unsigned *seed) {
    const char *function = ONE_OF(seed, "take_descriptors", "take_pipes", "take_files", "take_mappings",
                                  "take_mappings_by_splitting", "take_threads", "close_under_poll", "scatter_writes");
    is_admitted(call(target, function, 10));
}

static void time_out(guest unused, unsigned *seed) {
    guest target = try_instantiating(hasty);
    if (target.instance) expect(target, ONE_OF(seed, "spin", "block", "fill_pipe", "spin_on_threads"), 2, TIMED_OUT);
    halite_instance_free(target.instance);
}

static halite_error *time_out_here(void *seed, const halite_instance *caller, const halite_value *arguments,
                                   halite_value *results) {
    time_out((guest){0}, seed);
    return NULL;
}

static void nest(guest target, unsigned *seed) {
    halite_callback *made;
    OK(halite_callback_new(target.instance, "l:l", time_out_here, seed, NULL, &made));
    // The guest's thread may be refused, which is -1.
    long result = call(target, ONE_OF(seed, "call_back", "call_back_on_thread"), halite_callback_address(made));
    CHECK(result == 0 || result == -1 || result == AT_LIMIT);
    halite_callback_free(made);
}

static void fork_a_worker(guest target, unsigned *seed) {
    is_admitted(call(target, "start_dozers", rand_r(seed) % 3));
    forks++;
    IN_CHILD({
        if (is_admitted(result_of(halite_instance_reset(target.instance)))) expect(target, "increment", 1, 2);
        time_out(target, seed);
    });
}

static void *time_out_on_thread(void *seed) { return time_out((guest){0}, seed), NULL; }

static void use_a_new_thread(guest unused, unsigned *seed) { join(start_thread(time_out_on_thread, seed)); }

static void load_a_module(guest unused, unsigned *seed) {
    halite_module *module;
    if (!is_admitted(result_of(halite_module_new(bare_bytes, bare_size, &module)))) return;
    halite_config *config = halite_config_new();
    halite_config_zero_base(config, rand_r(seed) % 2);
    halite_config_return_by_jump(config, rand_r(seed) % 2);
    guest made = {module};
    if (is_admitted(result_of(halite_instance_new(module, config, &made.instance)))) expect(made, "crash", 0, TRAPPED);
    halite_instance_free(made.instance);
    halite_config_free(config);
    halite_module_free(module);
}

// Keeps its last few instances, so that what one greedy guest took is missing for the next.
static void *work(void *first_seed) {
    request *kinds[] = {
        compute, trap, be_greedy, be_greedy, time_out, nest, fork_a_worker, use_a_new_thread, load_a_module,
    };
    unsigned seed = (uintptr_t)first_seed;
    guest held[HELD] = {0};
    for (int round = 0; round < COUNT(kinds) || !is_over; round++, requests++) {
        guest *target = &held[round % HELD];
        halite_instance_free(target->instance);
        *target = try_instantiating(patient);
        // However short the run, it has each kind once.
        if (target->instance) kinds[round < COUNT(kinds) ? round : rand_r(&seed) % COUNT(kinds)](*target, &seed);
    }
    for (int i = 0; i < HELD; i++) halite_instance_free(held[i].instance);
    return NULL;
}

static void take_sample(int number) {
    void *frames[64];
    samples += backtrace(frames, COUNT(frames)) > 0;
}

static halite_template *template_from(halite_config *config) {
    halite_template *made = template_of(library(), config);
    halite_config_free(config);
    return made;
}

static void soak(long seconds, unsigned seed) {
    patient = template_from(patient_config()), hasty = template_from(hasty_config());
    pthread_t workers[WORKERS];
    is_over = false;
    for (uintptr_t i = 0; i < WORKERS; i++) workers[i] = start_thread(work, (void *)(seed + i));
    for (time_t end = time(NULL) + seconds; time(NULL) < end; usleep(50000)) check_reserve();
    is_over = true;
    for (int i = 0; i < WORKERS; i++) join(workers[i]);
    halite_template_free(patient), halite_template_free(hasty);
}

typedef struct {
    long descriptors, mappings, threads, timers, heap, resident, page_tables;
} usage;

static long count_timers(void) {
    long count = 0;
    char line[256];
    FILE *file = fopen("/proc/self/timers", "r");
    while (file && fgets(line, sizeof line, file)) count += !strncmp(line, "ID:", 3);
    return file ? fclose(file), count : 0;
}

static usage measure(const char *when) {
    // A thread that has been joined may be counted for a moment longer.
    for (int looks = 0; looks < 200 && process_status("Threads") > 1; looks++) usleep(10000);
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    usage now = {count_descriptors(), count_mappings(), process_status("Threads"), count_timers(),
                 (heap.uordblks + heap.hblkhd) / 1024, process_status("RssAnon") + process_status("RssShmem"),
                 process_status("VmPTE")};
    dprintf(1, "%s: %ld descriptors, %ld mappings, %ld threads, %ld timers; ", when, now.descriptors, now.mappings,
            now.threads, now.timers);
    dprintf(1, "KiB: %ld heap, %ld resident, %ld page tables\n", now.heap, now.resident, now.page_tables);
    return now;
}

SCENARIO(nothing_leaks) {
    // Where huge pages are the default, the kernel would fill the heap's gaps in the background.
    CHECK(!prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L));
    // The C library would otherwise keep the stacks and arenas of threads that have ended.
    if (!getenv("GLIBC_TUNABLES")) {
        setenv("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1", true);
        CHECK(execl("/proc/self/exe", "soak", __func__, mode, NULL) >= 0);
    }
    long seconds = atol(getenv("HALITE_SOAK_SECONDS") ?: "0");
    int file = open(built("bare"), O_RDONLY);
    bare_size = lseek(file, 0, SEEK_END);
    CHECK((bare_bytes = mmap(NULL, bare_size, PROT_READ, MAP_PRIVATE, file, 0)) != MAP_FAILED && !close(file));
    library();
    take_sample(0);

    set_limit(RLIMIT_NOFILE, 512);
    // The limit on threads is for each user, and does not hold for root.
    if (geteuid() == 0) become_another_user(), set_limit(RLIMIT_NPROC, 256);
    if (seconds) exhaust_mappings(12000);
    handle(SIGPROF, take_sample);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);

    // The first part makes all that is made once and kept.
    soak(seconds / 10, 100);
    usage before = measure("warm");
    soak(seconds - seconds / 10, 200);
    usage after = measure("end ");
    // The first part of a short run may miss something that is made once. A leak would grow in every part.
    for (unsigned seed = 300; !seconds && seed <= 500 && after.heap > before.heap + 64; seed += 100) {
        soak(0, seed);
        before = after, after = measure("more");
    }
    dprintf(1, "%ld requests, %ld refusals, %ld timeouts, %ld forks, %ld samples\n", requests, refusals, timeouts,
            forks, samples);
    COMPARE(after.descriptors, <=, before.descriptors);
    COMPARE(after.mappings, <=, before.mappings + 4);
    COMPARE(after.threads, <=, before.threads);
    COMPARE(after.timers, <=, before.timers);
    COMPARE(after.heap, <=, before.heap + 64);
    COMPARE(after.resident, <=, before.resident + 1024);
    COMPARE(after.page_tables, <=, before.page_tables + 64);
    CHECK(timeouts && forks && samples > 1);
}
