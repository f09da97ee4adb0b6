// Serves one request from a template that was taken after a call, and then one that fails.
#include <halite.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(halite_error *error) {
    if (error) fprintf(stderr, "%s\n", halite_error_message(error)), exit(1);
}

static void print(halite_bytes *bytes) {
    if (!halite_bytes_are_truncated(bytes)) printf("%.*s|", (int)halite_bytes_size(bytes), halite_bytes_data(bytes));
    halite_bytes_free(bytes);
}

static void trace(void *has_opened, const char *line) { *(bool *)has_opened |= strstr(line, "/in/name") != NULL; }

int main(void) {
    halite_config *config = halite_config_new();
    halite_module *module;
    halite_template *warm;
    halite_instance *first, *request;
    halite_bytes *bytes;
    halite_spent spent;
    uint64_t count, serve;
    bool has_opened = false;
    halite_config_trace_to(config, trace, &has_opened, NULL);
    check(halite_module_open("guest.sbx", &module));
    check(halite_module_export(module, "count", &count));
    check(halite_module_export(module, "serve", &serve));
    check(halite_instance_new(module, config, &first));
    check(halite_call(first, count, ":", NULL, NULL));
    check(halite_instance_snapshot(first, &warm));

    check(halite_template_instantiate(warm, &request));
    check(halite_instance_set_budget(request, UINT64_MAX, UINT64_MAX));
    check(halite_instance_set_stdin(request, "stream", 6));
    check(halite_instance_capture(request, 1, 100));
    check(halite_instance_put_file(request, "/in/name", "file", 4));
    check(halite_instance_env(request, "WHO", "me"));
    check(halite_call(request, serve, ":", NULL, NULL));
    check(halite_instance_take_output(request, 1, &bytes)), print(bytes);
    check(halite_instance_take_file(request, "/tmp/out", &bytes)), print(bytes);
    check(halite_instance_spent(request, &spent));
    if (has_opened && spent.wall_nanoseconds && spent.peak_memory) printf("traced|");

    check(halite_instance_reset(request));
    if (strstr(halite_error_message(halite_call(request, serve, ":", NULL, NULL)), "Assertion `in' failed")) puts("explained");
}
