// Prints the least nanoseconds that Native Client's null service took, over many short rounds.
#include <stdio.h>
#include <time.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
    int (*null_service)(void) = (int (*)(void))0x10020;
    long long least = 1LL << 60;
    for (int round = 0; round < 500; round++) {
        long long start = now();
        for (int count = 0; count < 1000; count++)
            if (null_service()) return 1;
        long long time = now() - start;
        if (time < least) least = time;
    }
    printf("%.1f\n", least / 1000.0);
}
