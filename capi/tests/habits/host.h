// What the scenarios share. A scenario passes by returning, or by ending the process with status 0.
//
// None may need the machine to be fast. So a result that must arrive is asked of an instance with no timeout, a
// timeout is only expected of a call that never ends, and a thread waits for an event rather than for a time.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <halite.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCENARIO(name) void name(void)
#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

// Verdicts

_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
_Noreturn void skip(const char *reason);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "%s is false", #condition))
#define COMPARE(left, relation, right)                                                                                 \
    ({                                                                                                                 \
        long left_ = (left), right_ = (right);                                                                         \
        if (!(left_ relation right_))                                                                                  \
            fail(__FILE__, __LINE__, "%s is %ld, not %s %s (%ld)", #left, left_, #relation, #right, right_);           \
    })
#define EQUAL(left, right) COMPARE(left, ==, right)
#define OK(action)                                                                                                     \
    ({                                                                                                                 \
        halite_error *error_ = (action);                                                                               \
        if (error_) fail(__FILE__, __LINE__, "%s: %s", #action, halite_error_message(error_));                         \
    })

// Guests

// The base and the kind of return of this run, such as "zero ret" or "other jump".
extern const char *mode;

// An instance, with the module in which its functions are looked up.
typedef struct {
    const halite_module *module;
    halite_instance *instance;
} guest;

// The timeout of a hasty guest. It is long enough that the constructors mostly finish, however slow the machine is.
extern long haste_nanoseconds;

// A call's result is the guest's own, or FAILED plus the kind of its error.
enum {
    FAILED = -1000,
    TRAPPED = FAILED + HALITE_ERROR_KIND_TRAP,
    TIMED_OUT = FAILED + HALITE_ERROR_KIND_TIMEOUT,
    CANCELLED = FAILED + HALITE_ERROR_KIND_CANCELLED,
    AT_LIMIT = FAILED + HALITE_ERROR_KIND_LIMIT,
};
bool is_error(long result);
// Frees the error, and returns it as a result. No error is 0.
long result_of(halite_error *error);

// The path of something that the tests built. It lasts until this thread asks for the next.
const char *built(const char *name);
halite_module *open_module(const char *name);
// The module of guests/library.c.
const halite_module *library(void);
// The default configuration, in this run's mode, and the same with a short timeout.
halite_config *patient_config(void);
halite_config *hasty_config(void);

// These try again if the constructors time out.
guest guest_of(const halite_module *module, const halite_config *config);
halite_template *template_of(const halite_module *module, const halite_config *config);
guest patient_guest(void);
guest hasty_guest(void);
void reset(guest);

// An instance of a template of the library.
guest instantiate(const halite_template *);
long call(guest, const char *function, long argument);

typedef halite_error *host_function(void *data, const halite_instance *caller, const halite_value *arguments,
                                    halite_value *results);
// The guest's pointer to a host function that takes and returns a long.
long callback(guest, host_function *, void *data);
// A host function that posts the semaphore that is its data.
host_function post;

// Checks that new instances compute, trap, time out and reset on this thread.
void check_that_guests_work(void);

// The host's own process

// Installs a handler as the host's contract asks.
void handle(int number, void (*handler)(int));
pthread_t start_thread(void *(*routine)(void *), void *argument);
void *join(pthread_t);
// Forks a child that does not outlive this thread.
pid_t fork_child(void);
// Waits for a child, which must end with status 0.
void reap(pid_t);
#define IN_CHILD(...)                                                                                                  \
    ({                                                                                                                 \
        pid_t child_ = fork_child();                                                                                   \
        if (!child_) {                                                                                                 \
            __VA_ARGS__;                                                                                               \
            _exit(0);                                                                                                  \
        }                                                                                                              \
        reap(child_);                                                                                                  \
    })

void set_limit(int resource, long value);
// Takes a user id that no other process has, so that the limit on that user's threads is this process's alone.
void become_another_user(void);
// A number from /proc/self/status, such as "VmRSS" in KiB.
long process_status(const char *field);
long count_descriptors(void);
long count_mappings(void);
// Calls `visit` with the id of each thread but this one.
void each_other_thread(void (*visit)(pid_t));
// Makes mappings until the kernel refuses, and then gives `spare` of them back.
void exhaust_mappings(int spare);
// Gives back up to `count` more.
void release_mappings(long count);
// Checks that the host can still open files, map memory and start threads.
void check_reserve(void);
