/* The exact decimal digits of a floating-point number. */

#include "support.h"

/* The smallest `long double` needs the most: 64 bits times 5 to the power of 16,445. */
enum { MAX_DIGITS = 11520 };

/* The number 0.DIGITS times ten to the power of `point`. No digit at either end is 0. Zero has none, and `point` 1. */
struct decimal {
    int count, point;
    char digits[MAX_DIGITS];
};

/* `value` must be finite. Its sign is ignored. */
void __halite_to_decimal(struct decimal *number, long double value);
/* Keeps at most `count` digits. A tie goes to the even one. */
void __halite_round_decimal(struct decimal *number, int64_t count);
