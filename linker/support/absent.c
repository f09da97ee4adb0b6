/* Functions that tools such as gzip and bzip2 use at the edges of their work. They link, and fail with ENOSYS. */

#include "support.h"

enum { ENOSYS = 38 };

/* -1 is also SIG_ERR. */
static long fail(void) {
    return checked(-ENOSYS);
}

ALIAS(fchmod, fail);
ALIAS(fchown, fail);
ALIAS(fcntl, fail);
ALIAS(fcntl64, fail);
ALIAS(fstat, fail);
ALIAS(fstat64, fail);
ALIAS(lstat, fail);
ALIAS(lstat64, fail);
ALIAS(signal, fail);
ALIAS(stat, fail);
ALIAS(stat64, fail);
ALIAS(utime, fail);
