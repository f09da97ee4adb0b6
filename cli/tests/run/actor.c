// Does what its arguments say.
#include <cpuid.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define is(name) !strcmp(*words, name)

__attribute__((noinline)) void crash(void) { *(volatile int *)8 = 0; }

int recurse(volatile int *outer) { return recurse(&(volatile int){*outer}) + *outer; }

__attribute__((noinline, optimize(0))) int triple(int value) {
    int twice = 2 * value;
    return twice + value;
}

static void *crash_thread(void *unused) { return crash(), NULL; }
static void *block_thread(void *unused) { for (;;) pause(); }
static void *spin_thread(void *unused) { for (write(1, "s", 1);;); }

static int start(void *(*routine)(void *)) { return pthread_create(&(pthread_t){0}, NULL, routine, NULL); }

// Tries file operations in turn, and reports each.
static void try_files(char **words) {
    for (int result; *words; words += 2) {
        char *path = words[1];
        if (is("read")) result = open(path, O_RDONLY);
        else if (is("write")) result = open(path, O_WRONLY | O_CREAT, 0666);
        else if (is("stat")) result = stat(path, &(struct stat){0});
        else if (is("statat")) result = fstatat(open(path, O_RDONLY), words++[2], &(struct stat){0}, 0);
        else if (is("chmod")) result = chmod(path, 0600);
        else if (is("fchmod")) result = fchmod(open(path, O_RDONLY), 0600);
        else if (is("touch")) result = futimens(open(path, O_RDONLY), NULL);
        else if (is("truncate")) result = truncate(path, 1);
        else if (is("unlink")) result = unlink(path);
        else if (is("at")) result = openat(open(path, O_RDONLY), words++[2], O_RDONLY);
        else if (is("link")) result = link(path, words++[2]);
        else if (is("symlink")) result = symlink(path, words++[2]);
        else if (is("rename")) result = rename(path, words++[2]);
        else abort();
        puts(result < 0 ? "failed" : "ok");
    }
}

int main(int count, char **arguments, char **environment) {
    char **words = arguments + 1;
    int total = 0;
    if (is("show")) {
        while (*arguments) printf("%s ", *arguments++);
        for (printf("| "); *environment;) printf("%s ", *environment++);
        return count;
    } else if (is("features")) {
        unsigned a, b, c, d;
        __cpuid_count(7, 0, a, b, c, d);
#define has(name) !!__builtin_cpu_supports(name)
        printf("sse2 %d, avx512f %d, gfni %d, vaes %d, sse4a %d, clwb %d, pku %d", has("sse2"), !!(b & bit_AVX512F),
               !!(c & bit_GFNI), !!(c & bit_VAES), has("sse4a"), !!(b & bit_CLWB), !!(c & bit_PKU));
    } else if (is("allocate")) {
        for (void *volatile block; (block = malloc(1 << 20));) total++;
        printf("%d", total);
    } else if (is("breed")) {
        while (!start(block_thread)) total++;
        printf("%d", total);
    } else if (is("crash")) crash();
    else if (is("recurse")) return recurse(&total);
    else if (is("abort")) abort();
    else if (is("refused")) __asm__ volatile("wrpkru");
    else if (is("debug")) return start(block_thread) + triple(14);
    else if (is("cat")) getchar();
    else if (is("yes")) for (;;) puts("y");
    else if (is("spin")) for (;;);
    else if (is("crash-on-thread")) start(block_thread), start(crash_thread), pause();
    else if (is("spin-on-thread")) start(spin_thread), pause();
    else if (is("outlive-main")) start(block_thread), pthread_exit(NULL);
    else try_files(words);
}
