// Makes a seeded sequence of system calls below a directory, and prints each result and then every file.
//
// usage: random_calls DIRECTORY FIRST_SEED COUNT
//
// The calls are those whose results POSIX and Linux fix on any file system. The directory has to exist.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 8, FIRST_FD = 3, FDS = 9, STEPS = 150 };

static unsigned long state;
static int top, allows_links;

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

#define ONE_OF(type, ...) ((type[]){__VA_ARGS__}[below(sizeof (type[]){__VA_ARGS__} / sizeof(type))])
#define SHOW(call) show(#call, (errno = 0, (long)(call)))

static long show(const char *call, long result) {
    printf("%s = %ld %s\n", call, result, result == -1 ? strerrorname_np(errno) : "");
    return result;
}

static void show_bytes(const char *bytes, long size) {
    unsigned sum = 0;
    for (long i = 0; i < size; i++) sum = sum * 31 + bytes[i];
    printf("  bytes %x\n", sum);
}

static void show_status(long result, const struct stat *status) {
    if (result == 0 && S_ISREG(status->st_mode)) printf("  size %ld, links %ld", status->st_size, status->st_nlink);
    if (result == 0) printf("  mode %o\n", status->st_mode);
}

static const char *any_path(void) {
    return ONE_OF(const char *, "a", "a", "b", "b", "c", "d", "d", "d/a", "d/b", "d/d", "d/d/a", "a/", "d/", "d/.", "d/../b", "");
}

// The directory that a path starts from, which is sometimes an open one.
static int any_start(int fd) { return below(4) ? top : fd; }

static void change_names(int fd) {
    const char *path = any_path(), *other = any_path();
    int start = any_start(fd), mode = ONE_OF(int, 0777, 0700, 0755, 0764), flags = ONE_OF(int, O_RDONLY, O_WRONLY, O_RDWR);
    // A `..` could leave the top, and in a removed directory a trailing slash gives another error first.
    start = strstr(path, "..") || !strcmp(path, "d/") ? top : start;
    flags |= ONE_OF(int, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC, O_CREAT | O_APPEND, O_DIRECTORY, O_PATH);
    struct stat status;
    printf("'%s' '%s' %o %o: ", path, other, flags, mode);
    switch (below(14)) {
    case 0 ... 4: SHOW(openat(start, path, flags | O_NONBLOCK, mode)); break;
    case 5 ... 6: SHOW(mkdirat(start, path, mode)); break;
    case 7: SHOW(unlinkat(start, path, below(2) ? AT_REMOVEDIR : 0)); break;
    // Which error comes first for a trailing slash depends on the kernel.
    case 8: SHOW(renameat2(start, path, top, strcmp(other, "d/") ? other : "d", below(4) ? 0 : RENAME_NOREPLACE)); break;
    case 9: SHOW(linkat(start, path, top, other, 0) ? -(errno = EPERM, 1) : 0); break;
    case 10: show_status(SHOW(fstatat(start, path, &status, below(2) ? AT_SYMLINK_NOFOLLOW : 0)), &status); break;
    case 11: SHOW(syscall(SYS_fchmodat, start, path, mode)), SHOW(faccessat(start, path, W_OK, 0)); break;
    case 12: SHOW(umask(ONE_OF(int, 0, 022, 077))); break;
    case 13: allows_links ? SHOW(symlinkat(below(2) ? "a" : "c", start, path)) : puts("");
    }
}

static void use_file(int fd) {
    static char text[3 * PAGE], buffer[3 * PAGE];
    long size = ONE_OF(long, 0, 1, 8, 100, PAGE + 5), offset = ONE_OF(long, 0, 3, 90, 2 * PAGE, -1);
    struct iovec from[] = {{text, size}, {text + 7, 3}}, into[] = {{buffer, size}, {buffer + size, 5}};
    struct flock lock = {ONE_OF(short, F_RDLCK, F_WRLCK, F_UNLCK), SEEK_SET, 0, size};
    struct stat status = {0};
    // The sizes and positions of directories differ between file systems.
    int is_directory = !fstat(fd, &status) && S_ISDIR(status.st_mode);
    memset(text, 'a' + below(26), sizeof text);
    printf("%d %ld %ld: ", fd, size, offset);
    switch (is_directory ? 9 + below(6) : below(15)) {
    case 0 ... 1: SHOW(write(fd, text, size)); break;
    case 2: show_bytes(buffer, SHOW(read(fd, buffer, size))); break;
    case 3: SHOW(pwrite(fd, text, size, offset)); break;
    case 4: show_bytes(buffer, SHOW(pread(fd, buffer, size, offset))); break;
    case 5: SHOW(writev(fd, from, 2)); break;
    case 6: show_bytes(buffer, SHOW(readv(fd, into, 2))); break;
    case 7: SHOW(lseek(fd, offset, below(3))); break;
    case 8: SHOW(ftruncate(fd, offset)); break;
    case 9: show_status(SHOW(fstat(fd, &status)), &status); break;
    case 10: SHOW(below(2) ? dup2(fd, FIRST_FD + below(FDS)) : fcntl(fd, F_DUPFD_CLOEXEC, 5)); break;
    case 11: SHOW(close(fd)); break;
    case 12: SHOW(fcntl(fd, F_SETFL, O_NONBLOCK | (below(2) ? O_APPEND : 0))), SHOW(fcntl(fd, F_GETFD)); break;
    case 13: S_ISREG(status.st_mode) ? SHOW(flock(fd, ONE_OF(int, LOCK_SH, LOCK_EX, LOCK_UN) | LOCK_NB)) : puts(""); break;
    case 14: S_ISREG(status.st_mode) ? SHOW(fcntl(fd, F_SETLK, &lock)) : puts("");
    }
}

static void use_events(int fd) {
    int ends[2], other = FIRST_FD + below(FDS);
    struct epoll_event events[16] = {{ONE_OF(int, EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLONESHOT), {.u64 = other}}};
    struct pollfd asked = {fd, POLLIN | POLLOUT};
    switch (below(12)) {
    case 0: SHOW(pipe2(ends, O_NONBLOCK)); break;
    case 1: SHOW(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)); break;
    case 2: SHOW(eventfd(below(2), EFD_NONBLOCK)); break;
    case 3: SHOW(epoll_create1(0)); break;
    case 4: SHOW(memfd_create("name", 0)); break;
    // Linux knows a watched file by its number too, and the sandbox does not.
    case 5 ... 7: SHOW(epoll_ctl(fd, EPOLL_CTL_ADD, other, events) && errno != EEXIST ? -1 : 0), epoll_ctl(fd, EPOLL_CTL_DEL, other, NULL); break;
    case 8: SHOW(epoll_wait(fd, events, 16, 0)); break;
    default: SHOW(poll(&asked, 1, 0)), printf("  events %x\n", asked.revents);
    }
}

static sigjmp_buf escape;
static volatile int has_faulted;

static void on_signal(int signal) {
    if (signal == SIGSEGV || signal == SIGBUS) has_faulted = signal, siglongjmp(escape, 1);
    printf("  signal %d\n", signal);
}

// Every page of the region stays mapped, so that nothing else can land there.
static void use_memory(char *region, int fd) {
    int first = below(PAGES), count = 1 + below(PAGES - first), other = below(PAGES);
    int access = ONE_OF(int, PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE);
    int flags = MAP_FIXED | ONE_OF(int, MAP_PRIVATE | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED);
    char *volatile page = region + first * PAGE;
    struct stat status = {0};
    printf("page %d+%d %d %x: ", first, count, access, flags);
    switch (below(8)) {
    case 0 ... 1:
        if (fstat(fd, &status) || !S_ISREG(status.st_mode)) flags |= MAP_ANONYMOUS;
        SHOW(mmap(page, count * PAGE, access, flags, fd, 0) == page ? 0 : -1);
        break;
    case 2: SHOW(mprotect(page, PAGE, access)); break;
    case 3: SHOW(madvise(page, count * PAGE, MADV_DONTNEED)); break;
    default:
        if (!sigsetjmp(escape, 1)) other % 2 ? (void)(page[1] = 'A' + other) : (void)printf("byte %d", page[1]);
        printf(" fault %d\n", has_faulted), has_faulted = 0;
    }
}

static void use_signals(void) {
    int number = ONE_OF(int, SIGUSR1, SIGUSR2, SIGURG, SIGRTMIN + 2);
    struct sigaction action = {.sa_handler = below(4) ? on_signal : SIG_IGN, .sa_flags = below(2) ? SA_NODEFER : 0};
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, number), sigaddset(&set, SIGUSR2);
    printf("signal %d: ", number);
    switch (below(6)) {
    case 0: SHOW(sigaction(number, &action, NULL)); break;
    case 1: SHOW(sigprocmask(below(2) ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL)); break;
    case 2: SHOW(raise(number)); break;
    case 3: SHOW(kill(getpid(), number)); break;
    case 4: SHOW(sigpending(&set)), printf("  pending %lx\n", *(long *)&set); break;
    case 5: SHOW(sigtimedwait(&set, NULL, &(struct timespec){0}));
    }
}

// Prints all that is below a directory, and removes it.
static void show_tree(int parent, const char *name) {
    struct stat status;
    static char bytes[1 << 16];
    printf("%s:", name);
    show_status(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW), &status);
    int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW);
    if (S_ISREG(status.st_mode)) show_bytes(bytes, read(fd, bytes, sizeof bytes));
    struct dirent **entries;
    for (int i = 0, count = S_ISDIR(status.st_mode) ? scandirat(fd, ".", &entries, NULL, alphasort) : 0; i < count; i++)
        if (entries[i]->d_name[0] != '.') show_tree(fd, entries[i]->d_name);
    close(fd);
    SHOW(unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0));
}

int main(int count, char **arguments) {
    int caught[] = {SIGSEGV, SIGBUS, SIGPIPE, SIGUSR1, SIGUSR2, SIGURG, SIGRTMIN + 2};
    for (int i = 0; i < 7; i++) signal(caught[i], on_signal);
    char *region = mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // There are no symbolic links among the files in memory.
    allows_links = count > 4;
    if (chdir(arguments[1])) return 2;
    for (long seed = atol(arguments[2]), end = seed + atol(arguments[3]); seed < end; seed++) {
        printf("seed %ld\n", state = seed);
        syscall(SYS_close_range, FIRST_FD, ~0u, 0);
        umask(022), mkdir("top", 0777);
        int opened = open("top", O_RDONLY | O_DIRECTORY);
        top = dup2(opened, 200), close(opened);
        for (int step = 0; step < STEPS; step++) {
            int fd = FIRST_FD + below(FDS), kind = below(20);
            kind < 7 ? change_names(fd) : kind < 14 ? use_file(fd) : kind < 16 ? use_events(fd) : kind < 18 ? use_memory(region, fd) : use_signals();
        }
        mmap(region, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        show_tree(AT_FDCWD, "top");
    }
}
