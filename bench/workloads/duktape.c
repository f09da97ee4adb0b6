/* A JavaScript engine, which Debian has only as a shared library. */
#include "workload.h"
#include <duktape.h>

EMBED(script, "duktape.js");
EMBED(training_script, "duktape-train.js");

int main(int argc, char **argv) {
    choose_input(argc, argv);
    double start = cpu_seconds();
    duk_context *context = duk_create_heap_default();
    CHECK(duk_peval_string(context, training ? training_script : script) == 0);
    const char *result = duk_safe_to_string(context, -1);
    return finish(start, result, strlen(result));
}
