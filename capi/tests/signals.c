// A host with signal handlers of its own. It is linked with the library, or loads it with dlopen.
// usage: signals LIBRARY MODULE before|after|none
#define _GNU_SOURCE
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <assert.h>
#include <dlfcn.h>
#include <halite.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static void *library;
#define API(name) ((typeof(name) *)dlsym(library, #name))

static typeof(halite_call) *call;
static halite_instance *bystander;
static uint64_t spin, crash, break_pipe;
static volatile sig_atomic_t ticks, ticks_on_guest_stack, entries;
static uintptr_t base;

static void on_tick(int signal) {
    ticks++;
    ticks_on_guest_stack += (uintptr_t)&signal >> 32 == base >> 32;
}

static void on_user(int signal) { entries += call(bystander, break_pipe, ":", NULL, NULL) == NULL; }

static void on_crash(int signal) { _exit(42); }

static void *expect_trap(void *instance) {
    assert(API(halite_error_get_kind)(call(instance, crash, ":", NULL, NULL)) == HALITE_ERROR_KIND_TRAP);
    assert(!API(halite_instance_reset)(instance));
    return NULL;
}

int main(int argc, char **argv) {
    int is_linked = dlsym(RTLD_DEFAULT, "halite_call") != NULL;
    if (!strcmp(argv[3], "before")) signal(SIGSEGV, on_crash), signal(SIGALRM, on_tick);
    assert((library = dlopen(argv[1], RTLD_NOW)));
    call = API(halite_call);

    halite_module *module;
    halite_instance *instance, *spinner;
    halite_config *config = API(halite_config_new)();
    assert(!API(halite_module_open)(argv[2], &module));
    assert(!API(halite_module_export)(module, "spin", &spin));
    assert(!API(halite_module_export)(module, "crash", &crash));
    assert(!API(halite_module_export)(module, "break_pipe", &break_pipe));
    assert(!API(halite_instance_new)(module, config, &instance));
    assert(!API(halite_instance_new)(module, config, &bystander));
    // On a slow machine even the constructors may time out.
    API(halite_config_limit)(config, HALITE_LIMIT_NANOSECONDS, 200000000);
    while (API(halite_instance_new)(module, config, &spinner)) {}
    base = API(halite_cage_base)(API(halite_instance_cage)(spinner));

    // Without interposition, the host must keep the fault handlers and announce its others.
    if (!strcmp(argv[3], "after") && is_linked) assert(signal(SIGSEGV, on_crash) == SIG_DFL);
    if (!strcmp(argv[3], "after")) signal(SIGALRM, on_tick);
    if (!strcmp(argv[3], "none")) assert(sigset(SIGALRM, SIG_HOLD) == SIG_DFL && sigset(SIGALRM, on_tick) == SIG_HOLD);
    signal(SIGUSR1, on_user);
    if (!is_linked) API(halite_secure_signal_handlers)();

    pthread_t thread;
    expect_trap(instance);
    assert(!pthread_create(&thread, NULL, expect_trap, instance) && !pthread_join(thread, NULL));
    assert(!call(instance, break_pipe, ":", NULL, NULL));
    raise(SIGUSR1);
    assert(entries == 0);

    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    assert(API(halite_error_get_kind)(call(spinner, spin, ":", NULL, NULL)) == HALITE_ERROR_KIND_TIMEOUT);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert(ticks > 0 && ticks_on_guest_stack == 0);

    dlclose(library);
    puts("the host crashes now");
    fflush(stdout);
    *(volatile int *)8 = 0;
}
