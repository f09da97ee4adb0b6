// Prints the least nanoseconds that each system call took, over many short rounds.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define TIME(name, statement)                                       \
    do {                                                            \
        double least = 1e9;                                         \
        for (int round = 0; round < 200; round++) {                 \
            double start = now();                                   \
            for (int count = 0; count < 500; count++) statement;    \
            double each = (now() - start) / 500;                    \
            if (each < least) least = each;                         \
        }                                                           \
        printf("%-16s%6.0f\n", name, least);                        \
    } while (0)

static void map_and_touch(int pages) {
    volatile char *memory = mmap(NULL, 1 << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < pages; page++) memory[page << 12] = 1;
    munmap((void *)memory, 1 << 18);
}

int main(int count, char **arguments) {
    char byte;
    struct stat status;
    int file = open(arguments[0], O_RDONLY);
    if (file < 0) return perror("grant the program's directory"), 1;
    TIME("getpid", syscall(SYS_getpid));
    TIME("pread", (void)!pread(file, &byte, 1, 0));
    TIME("fstat", fstat(file, &status));
    TIME("clock_gettime", now());
    TIME("stat", stat(arguments[0], &status));
    TIME("open and close", close(open(arguments[0], O_RDONLY)));
    TIME("mmap, 0 faults", map_and_touch(0));
    TIME("mmap, 8 faults", map_and_touch(8));
}
