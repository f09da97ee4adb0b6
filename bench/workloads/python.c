/* CPython. The time leaves out the interpreter's start and the script's imports. */
#include <Python.h>
#include "workload.h"

EMBED(script, "python.py");
EMBED(training_script, "python-train.py");

static PyObject *checked(PyObject *result) {
    if (!result) PyErr_Print();
    CHECK(result);
    return result;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.site_import = config.write_bytecode = 0;
    config.use_hash_seed = config.module_search_paths_set = 1;
    config.hash_seed = training ? 2 : 1;
    PyConfig_SetString(&config, &config.home, L"/usr");
    PyWideStringList_Append(&config.module_search_paths, L"/usr/lib/python3.11");
    CHECK(!PyStatus_Exception(Py_InitializeFromConfig(&config)));
    PyObject *module = PyImport_AddModule("__main__"), *globals = PyModule_GetDict(module);
    checked(PyRun_String(training ? training_script : script, Py_file_input, globals, globals));
    double start = cpu_seconds();
    const char *result = PyUnicode_AsUTF8(checked(PyObject_CallMethod(module, "work", NULL)));
    return finish(start, result, strlen(result));
}
