/* A second JavaScript engine, with a tracing collector. */
#include "workload.h"
#include <mujs.h>

EMBED(script, "mujs.js");
EMBED(training_script, "mujs-train.js");

int main(int argc, char **argv) {
    choose_input(argc, argv);
    double start = cpu_seconds();
    js_State *engine = js_newstate(NULL, NULL, 0);
    CHECK(js_dostring(engine, training ? training_script : script) == 0);
    js_getglobal(engine, "result");
    const char *result = js_tostring(engine, -1);
    return finish(start, result, strlen(result));
}
