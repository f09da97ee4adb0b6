/* Hand-written assembly: GMP, on large numbers and on many small ones. */
#include "workload.h"
#include <gmp.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    mpz_t large, root, prime;
    mpq_t sum, term;
    mpz_inits(large, root, prime, NULL), mpq_inits(sum, term, NULL);
    double start = cpu_seconds();
    if (training) mpz_fib_ui(large, 1500000);
    else mpz_fac_ui(large, 130000);
    mpz_sqrt(root, large);
    mpz_fdiv_r_2exp(prime, root, training ? 384 : 512);
    for (int i = 0; i < 10; i++) mpz_nextprime(prime, prime);
    for (int n = 1; n < (training ? 5000 : 14000); n++) {
        mpq_set_ui(term, 1, training ? 2 * n + 1 : n);
        mpq_add(sum, sum, term);
    }
    mpz_addmul(root, prime, mpq_numref(sum));
    char *digits = mpz_get_str(NULL, 10, root);
    return finish(start, digits, strlen(digits));
}
