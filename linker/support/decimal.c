/* A number m * 2^e with a negative e is m * 5^-e * 10^e, so all that its digits take is multiplication. */

#include "decimal.h"

enum { LIMB = 1000000000, LIMB_DIGITS = 9 };

/* A large integer, lowest limb first. */
struct integer {
    int count;
    uint32_t limbs[MAX_DIGITS / LIMB_DIGITS];
};

static void append(struct integer *integer, uint64_t high) {
    for (; high; high /= LIMB)
        integer->limbs[integer->count++] = high % LIMB;
}

static void multiply(struct integer *integer, uint32_t factor) {
    uint64_t carry = 0;
    for (int index = 0; index < integer->count; index++, carry /= LIMB) {
        carry += (uint64_t)integer->limbs[index] * factor;
        integer->limbs[index] = carry % LIMB;
    }
    append(integer, carry);
}

static void drop_zeros(struct decimal *number) {
    while (number->count && number->digits[number->count - 1] == '0')
        number->count--;
    if (!number->count)
        number->point = 1;
}

void __halite_to_decimal(struct decimal *number, long double value) {
    union {
        long double value;
        struct {
            uint64_t mantissa;
            unsigned exponent : 15;
        };
    } parts = {value};
    int exponent = parts.mantissa ? (parts.exponent ?: 1) - 16383 - 63 : 0;
    struct integer integer;
    integer.count = 0;
    append(&integer, parts.mantissa);
    for (int left = __builtin_abs(exponent); left;) {
        uint32_t factor = 1;
        for (; left && factor < UINT32_MAX / 5; left--)
            factor *= exponent < 0 ? 5 : 2;
        multiply(&integer, factor);
    }

    number->count = 0;
    while (integer.count--) {
        for (uint32_t unit = LIMB / 10; unit; unit /= 10) {
            int digit = integer.limbs[integer.count] / unit % 10;
            if (digit || number->count)
                number->digits[number->count++] = '0' + digit;
        }
    }
    number->point = number->count + (exponent < 0 ? exponent : 0);
    drop_zeros(number);
}

void __halite_round_decimal(struct decimal *number, int64_t count) {
    if (count >= number->count)
        return;
    char *digits = number->digits, dropped = count < 0 ? '0' : digits[count];
    bool goes_up = dropped > '5' || (dropped == '5' && (count + 1 < number->count || (count && digits[count - 1] & 1)));
    number->count = count < 0 ? 0 : count;
    if (goes_up) {
        while (number->count && digits[number->count - 1] == '9')
            number->count--;
        if (number->count)
            digits[number->count - 1]++;
        else
            digits[number->count++] = '1', number->point++;
    }
    drop_zeros(number);
}
