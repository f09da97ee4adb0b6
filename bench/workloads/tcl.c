/* Tcl, without its library of scripts. */
#include "workload.h"
#include <tcl.h>

EMBED(script, "tcl.tcl");
EMBED(training_script, "tcl-train.tcl");

int main(int argc, char **argv) {
    choose_input(argc, argv);
    Tcl_Interp *interpreter = Tcl_CreateInterp();
    double start = cpu_seconds();
    int status = Tcl_Eval(interpreter, training ? training_script : script);
    const char *result = Tcl_GetStringResult(interpreter);
    if (status != TCL_OK) fprintf(stderr, "%s\n", result);
    CHECK(status == TCL_OK);
    return finish(start, result, strlen(result));
}
