/* What compilers call for arithmetic that has no instruction: division of two-word integers, and counting bits. */

#include "support.h"

typedef unsigned long word;
enum { WORD_BITS = 8 * sizeof(word) };

#ifdef __x86_64__
typedef unsigned __int128 wide;
typedef __int128 signed_wide;
#define NAMED(operation, operands) __##operation##ti##operands
#else
typedef uint64_t wide;
typedef int64_t signed_wide;
#define NAMED(operation, operands) __##operation##di##operands
#endif

/* The quotient must fit in a word. Division by zero traps, as it does natively. */
static word divide_by_word(word high, word low, word divisor) {
    __asm__ volatile("div %2" : "+a"(low), "+d"(high) : "r"(divisor) : "cc");
    return low;
}

static wide divide(wide dividend, wide divisor) {
    word high = dividend >> WORD_BITS;
    if (!(divisor >> WORD_BITS)) {
        word upper = high < (word)divisor ? 0 : divide_by_word(0, high, divisor);
        return (wide)upper << WORD_BITS | divide_by_word(high - upper * (word)divisor, dividend, divisor);
    }
    /* Dividing by the divisor's leading bits gives the quotient, or one more. */
    int shift = __builtin_clzl(divisor >> WORD_BITS);
    word estimate = divide_by_word(high >> 1, dividend >> 1, divisor << shift >> WORD_BITS) >> (WORD_BITS - 1 - shift);
    estimate -= estimate != 0;
    return estimate + (dividend - estimate * divisor >= divisor);
}

static wide magnitude(signed_wide value) {
    return value < 0 ? -(wide)value : (wide)value;
}

static wide divide_signed(signed_wide dividend, signed_wide divisor) {
    wide quotient = divide(magnitude(dividend), magnitude(divisor));
    return (dividend ^ divisor) < 0 ? -quotient : quotient;
}

#define DIVISIONS(sign, quotient_of)                                                 \
    PUBLIC wide NAMED(sign##div, 3)(wide dividend, wide divisor) {                   \
        return quotient_of(dividend, divisor);                                       \
    }                                                                                \
    PUBLIC wide NAMED(sign##mod, 3)(wide dividend, wide divisor) {                   \
        return dividend - quotient_of(dividend, divisor) * divisor;                  \
    }                                                                                \
    PUBLIC wide NAMED(sign##divmod, 4)(wide dividend, wide divisor, wide *remainder) { \
        wide quotient = quotient_of(dividend, divisor);                              \
        if (remainder)                                                               \
            *remainder = dividend - quotient * divisor;                              \
        return quotient;                                                             \
    }

DIVISIONS(u, divide)
DIVISIONS(, divide_signed)

PUBLIC int __popcountsi2(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

PUBLIC int __popcountdi2(uint64_t bits) {
    return __popcountsi2(bits) + __popcountsi2(bits >> 32);
}

PUBLIC int __ctzdi2(uint64_t bits) {
    return (uint32_t)bits ? __builtin_ctz(bits) : 32 + __builtin_ctz(bits >> 32);
}

PUBLIC int __ffsdi2(uint64_t bits) {
    return bits ? __ctzdi2(bits) + 1 : 0;
}
