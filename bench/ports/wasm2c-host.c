/* Runs a workload that wasm2c 1.0.32 translated. `wasi/calls.c` declares its imports. */
#include "guest.h"
#include <time.h>
#include <unistd.h>

static Z_guest_instance_t guest;

u32 Z_hostZ_write(struct Z_host_instance_t *host, u32 descriptor, u32 start, u32 size) {
    return write(descriptor, Z_guestZ_memory(&guest)->data + start, size);
}

u64 Z_hostZ_cpu_nanoseconds(struct Z_host_instance_t *host) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(void) {
    wasm_rt_init();
    Z_guest_init_module();
    Z_guest_instantiate(&guest, NULL);
    Z_guestZ__start(&guest);
}
