/* OpenBLAS chooses its own kernels. The matrices hold small integers, so that every kernel gives the same product. */
#include "workload.h"
#include <cblas.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const int side = training ? 600 : 1000, size = side * side * sizeof(double);
    double *a = buffer(size), *b = buffer(size), *product = buffer(size);
    for (int at = 0; at < side * side; at++) a[at] = next_random() % 100, b[at] = next_random() % 100;
    /* The first call maps the library's buffers. */
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, side, side, side, 1, a, side, b, side, 0, product, side);
    double start = cpu_seconds();
    for (int round = 0; round < 3; round++) {
        enum CBLAS_TRANSPOSE form = round % 2 ? CblasTrans : CblasNoTrans;
        cblas_dgemm(CblasRowMajor, form, CblasNoTrans, side, side, side, 1, a, side, b, side, 1, product, side);
    }
    return finish(start, product, size);
}
