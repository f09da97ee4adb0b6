// Calls a sandboxed library from C: cc host.c $(pkg-config --cflags --libs halite) -o host
#include <halite.h>
#include <stdio.h>
#include <stdlib.h>

enum { STREAM_TAG = 1 };

static void check(halite_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", halite_error_message(error));
        exit(1);
    }
}

// The guest names the stream by a handle, and the message by an address. Both are checked.
static halite_error *note(void *data, const halite_instance *caller, const halite_value *args, halite_value *results) {
    const halite_cage *cage = halite_instance_cage(caller);
    void *stream;
    char message[80];
    halite_error *error = halite_handle_get(cage, STREAM_TAG, args[0].u32, &stream);
    if (!error) error = halite_read_string(cage, args[1].u64, message, sizeof message);
    if (!error) fprintf(stream, "guest: %s\n", message);
    return error;
}

static halite_error *square(void *data, const halite_instance *caller, const halite_value *args,
                            halite_value *results) {
    results[0].f64 = args[0].f64 * args[0].f64;
    return NULL;
}

int main(int argc, char **argv) {
    halite_module *module;
    uint64_t shout, integrate;
    check(halite_module_open(argc > 1 ? argv[1] : "guest.sbx", &module));
    check(halite_module_export(module, "shout", &shout));
    check(halite_module_export(module, "integrate", &integrate));

    halite_config *config = halite_config_new();
    halite_config_limit(config, HALITE_LIMIT_NANOSECONDS, 10000000000);
    check(halite_config_import(config, "note", "il:", note, NULL, NULL));
    halite_instance *instance;
    check(halite_instance_new(module, config, &instance));
    const halite_cage *cage = halite_instance_cage(instance);

    char text[] = "Hello, cage";
    halite_buffer *buffer;
    uint32_t log;
    halite_value result;
    check(halite_buffer_new(cage, text, sizeof text, &buffer));
    check(halite_handle_new(cage, STREAM_TAG, stdout, NULL, &log));
    uint64_t address = halite_buffer_address(buffer);
    check(halite_call(instance, shout, "il:i", (halite_value[]){{.u32 = log}, {.u64 = address}}, &result));
    check(halite_read_string(cage, address, text, sizeof text));
    printf("%s (%d changed)\n", text, result.i32);
    halite_buffer_free(buffer);

    // A wild pointer ends the call, and nothing else.
    halite_error *error = halite_call(instance, shout, "il:i", (halite_value[]){{.u32 = log}, {.u64 = 8}}, &result);
    if (error && halite_error_get_kind(error) == HALITE_ERROR_KIND_TRAP) puts("the guest trapped");
    halite_error_free(error);
    check(halite_instance_reset(instance));

    halite_callback *callback;
    check(halite_callback_new(instance, "d:d", square, NULL, NULL, &callback));
    halite_value arguments[] = {{.u64 = halite_callback_address(callback)}, {.f64 = 0}, {.f64 = 3}};
    check(halite_call(instance, integrate, "ldd:d", arguments, &result));
    printf("the integral is %g\n", result.f64);

    halite_callback_free(callback);
    halite_instance_free(instance);
    halite_config_free(config);
    halite_module_free(module);
}
