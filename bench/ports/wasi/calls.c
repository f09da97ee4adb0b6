/* The part of WASI that the workloads use, over two imports. So Wasmtime and wasm2c can have the same small host. */
#include <wasi/api.h>

#define IMPORT(name) __attribute__((import_module("host"), import_name(#name))) host_##name
int IMPORT(write)(int descriptor, const void *bytes, size_t size);
uint64_t IMPORT(cpu_nanoseconds)(void);

#define CALL(name) __imported_wasi_snapshot_preview1_##name
#define REFUSED(name, ...) \
    int CALL(name)(__VA_ARGS__) { return __WASI_ERRNO_BADF; }

int CALL(fd_write)(int descriptor, const __wasi_ciovec_t *parts, int count, size_t *written) {
    for (*written = 0; count--; parts++) *written += host_write(descriptor, parts->buf, parts->buf_len);
    return 0;
}

int CALL(clock_time_get)(int clock, uint64_t precision, uint64_t *now) {
    *now = host_cpu_nanoseconds();
    return 0;
}

int CALL(args_sizes_get)(size_t *count, size_t *size) { return *count = *size = 0; }
int CALL(args_get)(char **pointers, char *bytes) { return 0; }
int CALL(environ_sizes_get)(size_t *count, size_t *size) { return *count = *size = 0; }
int CALL(random_get)(void *bytes, size_t size) { return 0; }
void CALL(proc_exit)(int status) { __builtin_trap(); }

REFUSED(environ_get, int, int)
REFUSED(fd_close, int)
REFUSED(fd_fdstat_get, int, int)
REFUSED(fd_fdstat_set_flags, int, int)
REFUSED(fd_prestat_dir_name, int, int, int)
REFUSED(fd_prestat_get, int, int)
REFUSED(fd_read, int, int, int, int)
REFUSED(fd_renumber, int, int)
REFUSED(fd_seek, int, int64_t, int, int)
REFUSED(path_open, int, int, int, int, int, int64_t, int64_t, int, int)
