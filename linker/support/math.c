/* The functions of <math.h> whose results are exact, so that they cannot differ from a native build's. */

#include "support.h"

enum { EDOM = 33 };
/* The x87 control word's rounding field. */
enum { DOWN = 0x400, UP = 0x800, TOWARD_ZERO = 0xc00 };

static long double to_integer(long double value, uint16_t rounding) {
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    uint16_t changed = (control & ~TOWARD_ZERO) | rounding;
    __asm__ volatile("fldcw %1; frndint; fldcw %2" : "+t"(value) : "m"(changed), "m"(control));
    return value;
}

/* The program's own mode, in the unit that glibc rounds with on this target. */
static uint16_t present_rounding(void) {
#ifdef __x86_64__
    return __builtin_ia32_stmxcsr() >> 3 & TOWARD_ZERO;
#else
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    return control & TOWARD_ZERO;
#endif
}

#define FUNCTIONS(type, suffix, root_instruction)                \
    PUBLIC type floor##suffix(type value) {                      \
        return to_integer(value, DOWN);                          \
    }                                                            \
    PUBLIC type ceil##suffix(type value) {                       \
        return to_integer(value, UP);                            \
    }                                                            \
    PUBLIC type trunc##suffix(type value) {                      \
        return to_integer(value, TOWARD_ZERO);                   \
    }                                                            \
    PUBLIC type rint##suffix(type value) {                       \
        return to_integer(value, present_rounding());            \
    }                                                            \
    ALIAS(nearbyint##suffix, rint##suffix);                      \
    PUBLIC type fabs##suffix(type value) {                       \
        return __builtin_fabs##suffix(value);                    \
    }                                                            \
    PUBLIC type sqrt##suffix(type value) {                       \
        if (value < 0)                                           \
            errno = EDOM;                                        \
        __asm__(root_instruction " %0, %0" : "+x"(value));       \
        return value;                                            \
    }

FUNCTIONS(double, , "sqrtsd")
FUNCTIONS(float, f, "sqrtss")
