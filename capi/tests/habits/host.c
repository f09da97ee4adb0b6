#include "host.h"
#include <dirent.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/prctl.h>

enum { PAGE = 4096, SKIPPED = 77 };

const char *mode;
long haste_nanoseconds;

void set_up(const char *wanted_mode) {
    mode = wanted_mode;
    haste_nanoseconds = 1000 * 1000 * atol(getenv("HALITE_TEST_HASTE") ?: "20");
    set_limit(RLIMIT_CORE, 0);
}

void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dprintf(2, "%s:%d: ", basename(file), line);
    vdprintf(2, format, arguments);
    dprintf(2, "\n");
    _exit(1);
}

void skip(const char *reason) {
    dprintf(2, "%s\n", reason);
    _exit(SKIPPED);
}

bool is_error(long result) { return result >= FAILED && result < FAILED + 100; }

long result_of(halite_error *error) {
    long result = error ? FAILED + (long)halite_error_get_kind(error) : 0;
    halite_error_free(error);
    return result;
}

const char *built(const char *name) {
    static __thread char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("BUILT"), name);
    return path;
}

halite_module *open_module(const char *name) {
    halite_module *module;
    OK(halite_module_open(built(name), &module));
    return module;
}

const halite_module *library(void) {
    static halite_module *module;
    return module ? module : (module = open_module("library"));
}

halite_config *patient_config(void) {
    halite_config *config = halite_config_new();
    halite_config_zero_base(config, strstr(mode, "zero"));
    halite_config_return_by_jump(config, strstr(mode, "jump"));
    return config;
}

halite_config *hasty_config(void) {
    halite_config *config = patient_config();
    halite_config_limit(config, HALITE_LIMIT_NANOSECONDS, haste_nanoseconds);
    return config;
}

// Whether to try again. Any other error fails the scenario.
static bool timed_out(halite_error *error) {
    if (error && halite_error_get_kind(error) != HALITE_ERROR_KIND_TIMEOUT) OK(error);
    return result_of(error) == TIMED_OUT;
}

guest guest_of(const halite_module *module, const halite_config *config) {
    guest made = {module};
    while (timed_out(halite_instance_new(module, config, &made.instance))) {}
    return made;
}

halite_template *template_of(const halite_module *module, const halite_config *config) {
    halite_template *made;
    while (timed_out(halite_template_new(module, config, &made))) {}
    return made;
}

static guest library_guest(halite_config *config) {
    guest made = guest_of(library(), config);
    halite_config_free(config);
    return made;
}

guest patient_guest(void) { return library_guest(patient_config()); }

guest hasty_guest(void) { return library_guest(hasty_config()); }

void reset(guest target) {
    while (timed_out(halite_instance_reset(target.instance))) {}
}

guest instantiate(const halite_template *source) {
    guest made = {library()};
    while (timed_out(halite_template_instantiate(source, &made.instance))) {}
    return made;
}

long call(guest target, const char *function, long argument) {
    uint64_t address;
    halite_value result;
    OK(halite_module_export(target.module, function, &address));
    halite_error *error = halite_call(target.instance, address, "l:l", &(halite_value){.i64 = argument}, &result);
    return error ? result_of(error) : result.i64;
}

long callback(guest target, host_function *function, void *data) {
    halite_callback *made;
    OK(halite_callback_new(target.instance, "l:l", function, data, NULL, &made));
    return halite_callback_address(made);
}

halite_error *post(void *semaphore, const halite_instance *caller, const halite_value *arguments,
                   halite_value *results) {
    sem_post(semaphore);
    return NULL;
}

void check_that_guests_work(void) {
    guest patient = patient_guest(), hasty = hasty_guest();
    EQUAL(call(patient, "increment", 1), 2);
    EQUAL(call(patient, "crash", 0), TRAPPED);
    reset(patient);
    EQUAL(call(patient, "increment", 2), 3);
    EQUAL(call(hasty, "spin", 0), TIMED_OUT);
    reset(hasty);
    EQUAL(call(hasty, "block", 0), TIMED_OUT);
    halite_instance_free(patient.instance);
    halite_instance_free(hasty.instance);
}

void handle(int number, void (*handler)(int)) {
    CHECK(!sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL));
    halite_secure_signal_handlers();
}

pthread_t start_thread(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, routine, argument), 0);
    return thread;
}

void *join(pthread_t thread) {
    void *result;
    EQUAL(pthread_join(thread, &result), 0);
    return result;
}

pid_t fork_child(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void reap(pid_t child) {
    int wait_status;
    EQUAL(TEMP_FAILURE_RETRY(waitpid(child, &wait_status, 0)), child);
    EQUAL(wait_status, 0);
}

void set_limit(int resource, long value) {
    struct rlimit limit;
    CHECK(!getrlimit(resource, &limit));
    limit.rlim_cur = value;
    CHECK(!setrlimit(resource, &limit));
}

void become_another_user(void) {
    uid_t user = 2000000000 + getpid();
    if (setresgid(user, user, user) || setresuid(user, user, user)) skip("it takes root to change user");
}

long process_status(const char *field) {
    char line[256];
    long value = -1;
    FILE *file = fopen("/proc/self/status", "re");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, field, strlen(field)) && line[strlen(field)] == ':') value = atol(line + strlen(field) + 1);
    fclose(file);
    CHECK(value >= 0);
    return value;
}

long count_descriptors(void) {
    long count = 0;
    for (int descriptor = 0, limit = getdtablesize(); descriptor < limit; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

long count_mappings(void) {
    long count = 0;
    FILE *file = fopen("/proc/self/maps", "re");
    CHECK(file);
    for (int character; (character = getc_unlocked(file)) != EOF;) count += character == '\n';
    fclose(file);
    return count;
}

void each_other_thread(void (*visit)(pid_t)) {
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads);
    for (struct dirent *entry; (entry = readdir(threads));)
        if (atoi(entry->d_name) && atoi(entry->d_name) != gettid()) visit(atoi(entry->d_name));
    closedir(threads);
}

// Some distributions allow a thousand million mappings, which no machine has the memory for.
enum { MOST_MAPPINGS = 1 << 20 };

static char *filler;
static long filler_pages;

void exhaust_mappings(int spare) {
    filler = mmap(NULL, (long)MOST_MAPPINGS * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(filler != MAP_FAILED);
    // Each readable page splits the region in three.
    for (filler_pages = 0; !mprotect(filler + (filler_pages + 1) * PAGE, PAGE, PROT_READ); filler_pages += 2)
        if (filler_pages + 4 >= MOST_MAPPINGS) skip("vm.max_map_count is too high to reach");
    release_mappings(spare);
}

void release_mappings(long count) {
    if (count > filler_pages) count = filler_pages;
    filler_pages -= count;
    CHECK(!count || !munmap(filler + filler_pages * PAGE, count * PAGE));
}

static void *wait_at(void *barrier) { return pthread_barrier_wait(barrier), NULL; }

void check_reserve(void) {
    int descriptors[32];
    for (int i = 0; i < COUNT(descriptors); i++) CHECK((descriptors[i] = open("/dev/null", O_RDONLY)) >= 0);
    // Neighbours with different protections do not merge.
    void *pages[256];
    for (int i = 0; i < COUNT(pages); i++)
        CHECK((pages[i] = mmap(NULL, PAGE, i % 2 * PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
    pthread_t threads[8];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, COUNT(threads));
    for (int i = 0; i < COUNT(threads); i++) threads[i] = start_thread(wait_at, &barrier);

    for (int i = 0; i < COUNT(threads); i++) join(threads[i]);
    for (int i = 0; i < COUNT(pages); i++) munmap(pages[i], PAGE);
    for (int i = 0; i < COUNT(descriptors); i++) close(descriptors[i]);
}
