// A thread that is cancelled in `read` either takes a byte and returns it, or takes none.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int ends[2];

static void *take_byte(void *unused) {
    char byte;
    return (void *)read(ends[0], &byte, 1);
}

int main(void) {
    int lost = 0, cancelled = 0;
    alarm(300);
    for (int round = 0; round < 100; round++) {
        pthread_t thread;
        void *result;
        char byte;
        if (pipe(ends) || pthread_create(&thread, NULL, take_byte, NULL) || usleep(500)) return 1;
        int written = write(ends[1], "x", round % 2);
        pthread_cancel(thread), pthread_join(thread, &result), close(ends[1]);
        lost += written - (result == (void *)1) - read(ends[0], &byte, 1);
        cancelled += !written && result == PTHREAD_CANCELED;
        close(ends[0]);
    }
    printf("%d cancelled, %d lost\n", cancelled, lost);
}
