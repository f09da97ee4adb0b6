// Prints the results of the calls that ordinary programs make, to compare with the kernel's.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define show(call) ({ long result = (long)(call); printf("%s: %ld %s\n", #call, result, result == -1 ? strerror(errno) : ""); result; })
#define RW (PROT_READ | PROT_WRITE)

static char text[4096], *bad = (char *)8;
static struct stat status;

static void files(void) {
    int fd = show(open("a", O_RDWR | O_CREAT | O_EXCL, 0640));
    show(open("a", O_RDWR | O_CREAT | O_EXCL, 0640));
    show(writev(fd, (struct iovec[]){{"hello ", 6}, {NULL, 0}, {"world", 5}}, 3));
    show(write(fd, bad, 1));
    show(pwrite(fd, "J", 1, 0));
    show(lseek(fd, -5, SEEK_END));
    show(read(fd, text, sizeof text));
    show(preadv(fd, (struct iovec[]){{text, 2}, {text + 2, 100}}, 2, 0));
    show(memcmp(text, "Jello world", 11));
    show(ftruncate(fd, 8192) + fsync(fd) + fdatasync(fd) + posix_fallocate(fd, 0, 100));
    show(futimens(fd, (struct timespec[]){{1, 0}, {2, 0}}) + chmod("a", 0600));
    show(fstat(fd, &status) + status.st_size + status.st_mtime + status.st_mode);
    show(dup2(fd, 9) + fcntl(9, F_DUPFD_CLOEXEC, 9) + fcntl(10, F_GETFD) + close(9) + close(10));
    show(close(9));
    show(isatty(fd));

    // POSIX locks are the process's, whichever descriptor takes them, and go when any is closed.
    int reader = open("a", O_RDONLY);
    struct flock probe = {F_WRLCK};
    show(fcntl(reader, F_SETLK, &(struct flock){F_RDLCK}) + fcntl(fd, F_SETLKW, &(struct flock){F_WRLCK}));
    show(fcntl(reader, F_GETLK, &probe) + probe.l_type);
    show(fcntl(fd, F_OFD_SETLK, &(struct flock){F_WRLCK}));
    show(close(reader) + fcntl(fd, F_OFD_SETLK, &(struct flock){F_WRLCK}) + flock(fd, LOCK_EX));

    char *private = mmap(NULL, 8192, RW, MAP_PRIVATE, fd, 0), *shared = mmap(NULL, 8192, RW, MAP_SHARED, fd, 0);
    private[0] = 'P', shared[1] = 'S';
    show(msync(shared, 8192, MS_SYNC) + pread(fd, text, 3, 0) + munmap(shared, 8192) + close(fd));
    printf("%.3s %.3s\n", private, text);
}

static void directories(void) {
    show(mkdir("d", 0777) + mkdir("d/e/", 0777) + rename("a", "d/e/a") + symlink("e/a", "d/link") + link("d/e/a", "d/hard"));
    show(mkdir(".", 0777));
    show(rmdir("d"));
    show(open("d/hard/", O_RDONLY));
    show(open("", O_RDONLY));
    show(stat(bad, &status));
    show(readlink("d/link", text, sizeof text));
    show(readlink("d/hard", text, sizeof text));
    show(lstat("d/link", &status) + S_ISLNK(status.st_mode));
    show(stat("d/link", &status) + status.st_nlink);
    struct statx extended;
    show(statx(AT_FDCWD, "d/link", 0, STATX_SIZE, &extended) + extended.stx_size);
    show(access("d/link", R_OK | W_OK) + truncate("d/link", 1));
    show(chdir("d/hard"));
    show(chdir("d/e") + access("../link", F_OK));
    puts(getcwd(text, sizeof text));
    puts(realpath("../link", text));

    struct dirent **names;
    for (int index = 0, count = scandir("..", &names, NULL, alphasort); index < count; index++) puts(names[index]->d_name);
    int directory = open("..", O_RDONLY | O_DIRECTORY);
    show(chdir("../..") + rename("d", "moved"));
    show(unlinkat(directory, "link", 0) + unlinkat(directory, "hard", 0) + unlinkat(directory, "e/a", 0));
    show(unlinkat(directory, "e", AT_REMOVEDIR) + rmdir("moved") + close(directory));
}

static void waiting(void) {
    int ends[2], available;
    show(pipe2(ends, O_NONBLOCK));
    struct pollfd interests[] = {{ends[0], POLLIN}, {-1, POLLIN}, {99, POLLIN}};
    show(poll(interests, 2, 1));
    show(read(ends[0], text, 1));
    show(write(ends[1], "xy", 2) + poll(interests, 3, -1) + interests[0].revents + interests[2].revents);
    show(ioctl(ends[0], FIONREAD, &available) + available + fcntl(ends[0], F_SETFL, 0) + fcntl(ends[0], F_GETFL));
    fd_set set = {0};
    FD_SET(ends[0], &set), FD_SET(ends[1], &set);
    show(select(20, &set, NULL, NULL, &(struct timeval){1}));
    show(FD_ISSET(ends[0], &set) - FD_ISSET(ends[1], &set));
    signal(SIGPIPE, SIG_IGN), close(ends[0]);
    show(write(ends[1], "z", 1));
    show(read(eventfd(3, 0), text, 8));

    struct timespec before, after;
    struct timeval day;
    clock_gettime(CLOCK_MONOTONIC, &before), usleep(2000), clock_gettime(CLOCK_MONOTONIC, &after);
    show((after.tv_sec - before.tv_sec) * 1000000000 + after.tv_nsec - before.tv_nsec >= 2000000);
    show(gettimeofday(&day, NULL) + (labs(day.tv_sec - time(NULL)) < 100));
    show(getrandom(text, 32, 0));
}

static void memory(void) {
    char *block = mmap(NULL, 3 * 4096, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(block, 7, 3 * 4096);
    show(mremap(block, 4096, 8192, 0) == MAP_FAILED);
    char *moved = mremap(block, 8192, 1 << 20, MREMAP_MAYMOVE);
    show(moved[8191] + moved[8192] + block[8192]);
    show(mprotect(block, 4096, PROT_READ));
    show(madvise(moved, 4096, MADV_DONTNEED) + moved[0] + moved[4096]);
    show(mmap(moved, 4096, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    show(munmap(moved + 1, 4096));
    show(mmap(NULL, -4096, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *volatile huge = malloc(3ul << 30);
    show(huge != NULL);
    free(huge);
}

static ucontext_t outer, inner;
static void coroutine(void) { puts("in a coroutine"); }

static void signals(void) {
    sigset_t set, old;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    show(sigprocmask(SIG_BLOCK, &set, NULL) + raise(SIGUSR1) + sigpending(&old) + sigismember(&old, SIGUSR1));
    show(signal(SIGUSR1, SIG_IGN) == SIG_DFL);
    show(sigprocmask(SIG_UNBLOCK, &set, &old) + sigismember(&old, SIGUSR1) + raise(SIGCHLD));
    show(sigaction(SIGKILL, &(struct sigaction){0}, NULL));
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    show(swapcontext(&outer, &inner));
}

static pthread_barrier_t barrier;
static __thread long own;

static void *count(void *step) {
    for (int round = 0; round < 100; round++) own += (long)step, free(malloc(round)), pthread_barrier_wait(&barrier);
    return (void *)own;
}

static void threads(void) {
    pthread_t workers[8];
    pthread_barrier_init(&barrier, NULL, 8);
    for (long index = 0; index < 8; index++) pthread_create(&workers[index], NULL, count, (void *)index);
    for (void *sum; own < 8; own++) show(pthread_join(workers[own], &sum) ?: (long)sum);
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    show(pthread_cond_timedwait(&(pthread_cond_t)PTHREAD_COND_INITIALIZER, &mutex, &(struct timespec){1}));
    show(pthread_setname_np(pthread_self(), "first") + pthread_getname_np(pthread_self(), text, 16) + strcmp(text, "first"));
}

int main(void) {
    memory(), signals(), waiting(), files(), directories(), threads();
    puts("done");
}
