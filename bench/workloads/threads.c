/* Two threads compress with liblzma, so the instance runs without fast returns. */
#include "workload.h"
#include <lzma.h>
#include <pthread.h>

enum { SIZE = 1 << 18 };
struct job {
    uint8_t *text, packed[SIZE], unpacked[SIZE];
    size_t text_size, size;
};

static void *work(void *argument) {
    struct job *job = argument;
    CHECK(lzma_easy_buffer_encode(2, LZMA_CHECK_CRC32, NULL, job->text, job->text_size, job->packed, &job->size, SIZE) == LZMA_OK);
    for (int round = 0; round < 4; round++) {
        uint64_t limit = UINT64_MAX;
        size_t read = 0, written = 0;
        CHECK(lzma_stream_buffer_decode(&limit, 0, NULL, job->packed, &read, job->size, job->unpacked, &written, SIZE) == LZMA_OK);
    }
    CHECK(memcmp(job->text, job->unpacked, job->text_size) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    static struct job jobs[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) jobs[i].text = (uint8_t *)prose(jobs[i].text_size = training ? 150000 : SIZE);
    double start = cpu_seconds();
    for (int i = 0; i < 2; i++) CHECK(pthread_create(&threads[i], NULL, work, &jobs[i]) == 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return finish(start, jobs[1].packed, jobs[1].size);
}
