// The working directory is a directory, whatever becomes of its name. Each case prints what it finds.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int top;
static char top_path[4096];

#define TRY(call) printf("  %s: %s\n", #call, (call) < 0 ? strerror(errno) : "ok")

// Makes a file by a relative path, and prints the working directory.
static void mark(void) {
    char path[4096];
    TRY(close(creat("mark", 0666)));
    printf("  in \"%s\"\n", getcwd(path, sizeof path) ? path + strlen(top_path) : strerror(errno));
}

static void up_from_a_link(void) {
    TRY(symlink("a/b", "link"));
    TRY(chdir("link"));
    mark();
    TRY(chdir(".."));
    mark();
}

static void through_a_link_that_changes(void) {
    TRY(symlink("a", "link"));
    TRY(chdir("link"));
    TRY(unlinkat(top, "link", 0));
    TRY(symlinkat("c", top, "link"));
    mark();
}

static void rotated(void) {
    TRY(chdir("a"));
    TRY(renameat(top, "a", top, "old"));
    TRY(mkdirat(top, "a", 0777));
    mark();
    TRY(access("b", F_OK));
    TRY(mkdir("made", 0777));
    TRY(rename("mark", "b/moved"));
}

static void parent_moved(void) {
    TRY(chdir("a/b"));
    TRY(renameat(top, "a", top, "c/a"));
    mark();
    TRY(close(creat("../../above", 0666)));
    TRY(chdir("../.."));
    mark();
}

static void exchanged(void) {
    TRY(chdir("a"));
    TRY(renameat2(top, "a", top, "c", RENAME_EXCHANGE));
    mark();
}

static void by_a_descriptor_that_has_moved(void) {
    int directory = open("a/b", O_RDONLY);
    TRY(rename("a/b", "c/b"));
    TRY(mkdir("a/b", 0777));
    TRY(close(openat(directory, "../beside", O_CREAT | O_WRONLY, 0666)));
    TRY(fchdir(directory));
    TRY(close(directory));
    mark();
}

static void removed(void) {
    TRY(chdir("c"));
    TRY(unlinkat(top, "c", AT_REMOVEDIR));
    TRY(mkdirat(top, "c", 0777));
    mark();
    TRY(mkdir("made", 0777));
}

static void *enter_a(void *unused) { return TRY(chdir("a")), NULL; }

static void changed_by_another_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, enter_a, NULL);
    pthread_join(thread, NULL);
    TRY(renameat(top, "a", top, "old"));
    mark();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

// Prints which of the places that a case could have written to exist.
static void list(void) {
    const char *directories[] = {".", "a", "a/b", "c", "c/a", "c/a/b", "c/b", "old", "old/b"};
    const char *names[] = {"mark", "made", "moved", "above", "beside"};
    for (int i = 0; i < sizeof directories / sizeof *directories; i++)
        for (int j = 0; j < sizeof names / sizeof *names; j++) {
            char path[64];
            snprintf(path, sizeof path, "%s/%s", directories[i], names[j]);
            if (!access(path, F_OK)) printf("  found %s\n", path);
        }
}

static void run(const char *name, void (*test)(void)) {
    int start = open(".", O_RDONLY);
    printf("%s\n", name);
    mkdir("top", 0777), chdir("top"), getcwd(top_path, sizeof top_path);
    top = open(".", O_RDONLY);
    mkdir("a", 0777), mkdir("a/b", 0777), mkdir("c", 0777);
    test();
    fchdir(top), list();
    fchdir(start), nftw("top", remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define RUN(test) run(#test, test)

int main(void) {
    RUN(up_from_a_link);
    RUN(through_a_link_that_changes);
    RUN(rotated);
    RUN(parent_moved);
    RUN(exchanged);
    RUN(by_a_descriptor_that_has_moved);
    RUN(removed);
    RUN(changed_by_another_thread);
    puts("done");
}
