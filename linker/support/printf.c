/* The `printf` family. It has no `%a`, `%n`, wide characters or numbered arguments: those fail with EINVAL. */

#include "decimal.h"

/* Where the text goes. */
struct sink {
    char *start, *next, *end;
    /* Takes the buffer when it is full. Without one, the rest is only counted. */
    FILE *stream;
    uint64_t count;
    bool has_failed;
};

/* One conversion. */
struct form {
    bool is_left, has_zeros, is_alternate;
    /* What a positive number starts with. */
    const char *plus;
    int width;
    /* Negative if there is none. */
    int precision;
    /* The size of the argument in bytes. */
    size_t size;
    char letter;
};

static void drain(struct sink *sink) {
    size_t size = sink->next - sink->start;
    sink->has_failed |= fwrite(sink->start, 1, size, sink->stream) != size;
    sink->next = sink->start;
}

static void put(struct sink *sink, char character) {
    if (sink->next == sink->end && sink->stream)
        drain(sink);
    if (sink->next != sink->end)
        *sink->next++ = character;
    sink->count++;
}

static void put_text(struct sink *sink, const char *text, size_t length) {
    while (length--)
        put(sink, *text++);
}

static void repeat(struct sink *sink, char character, int64_t count) {
    while (count-- > 0)
        put(sink, character);
}

/* Puts what comes before a body of `length` bytes, and returns how many spaces go after it. */
static int64_t begin(struct sink *sink, const struct form *form, const char *prefix, int64_t length) {
    int64_t padding = form->width - length - (int64_t)strlen(prefix);
    repeat(sink, ' ', form->is_left || form->has_zeros ? 0 : padding);
    put_text(sink, prefix, strlen(prefix));
    repeat(sink, '0', !form->is_left && form->has_zeros ? padding : 0);
    return form->is_left ? padding : 0;
}

static void put_word(struct sink *sink, struct form *form, const char *prefix, const char *text, size_t length) {
    form->has_zeros = false;
    int64_t padding = begin(sink, form, prefix, length);
    put_text(sink, text, length);
    repeat(sink, ' ', padding);
}

/* Writes the digits, of which zero has none, so that they stop at `end`. Returns their start. */
static char *write_digits(char *end, uint64_t value, unsigned base, bool is_upper) {
    for (; value; value /= base)
        *--end = (is_upper ? "0123456789ABCDEF" : "0123456789abcdef")[value % base];
    return end;
}

static void put_integer(struct sink *sink, struct form *form, uint64_t value) {
    unsigned unused = 64 - 8 * form->size, base = form->letter == 'o' ? 8 : (form->letter | 32) == 'x' ? 16 : 10;
    const char *prefix = "";
    if (form->letter == 'd' || form->letter == 'i') {
        int64_t number = (int64_t)(value << unused) >> unused;
        prefix = number < 0 ? "-" : form->plus;
        value = number < 0 ? -(uint64_t)number : (uint64_t)number;
    } else if ((value = value << unused >> unused) && form->is_alternate && base == 16) {
        prefix = form->letter == 'x' ? "0x" : "0X";
    }
    char buffer[22], *end = buffer + sizeof buffer, *digits = write_digits(end, value, base, form->letter == 'X');
    int length = end - digits, least = form->precision < 0 ? 1 : form->precision;
    int zeros = least > length ? least - length : form->is_alternate && base == 8;
    form->has_zeros &= form->precision < 0;
    int64_t padding = begin(sink, form, prefix, (int64_t)zeros + length);
    repeat(sink, '0', zeros);
    put_text(sink, digits, length);
    repeat(sink, ' ', padding);
}

/* Not inlined, so that only a call that prints such a number pays for the digits' room on the stack. */
__attribute__((noinline)) static void put_real(struct sink *sink, struct form *form, long double value) {
    const char *sign = __builtin_signbit(value) ? "-" : form->plus;
    bool is_upper = form->letter < 'a';
    if (!__builtin_isfinite(value)) {
        put_word(sink, form, sign, (value != value ? "nanNAN" : "infINF") + 3 * is_upper, 3);
        return;
    }
    struct decimal number;
    __halite_to_decimal(&number, value);
    char style = form->letter | 32;
    int64_t places = form->precision < 0 ? 6 : form->precision;
    places -= style == 'g' && places > 0;
    __halite_round_decimal(&number, places + (style == 'f' ? number.point : 1));

    bool has_exponent = style == 'e' || (style == 'g' && (number.point < -3 || number.point > places + 1));
    int point = has_exponent ? 1 : number.point;
    if (style == 'g')
        places = form->is_alternate ? places + 1 - point : number.count > point ? number.count - point : 0;
    char buffer[8], *end = buffer + sizeof buffer, *exponent = end;
    if (has_exponent) {
        exponent = write_digits(end, __builtin_abs(number.point - 1), 10, false);
        while (end - exponent < 2)
            *--exponent = '0';
        *--exponent = number.point < 1 ? '-' : '+';
        *--exponent = is_upper ? 'E' : 'e';
    }

    int first = point > 0 ? 0 : point - 1;
    bool has_point = places || form->is_alternate;
    int64_t padding = begin(sink, form, sign, point - first + has_point + places + (end - exponent));
    for (int64_t index = first; index < point + places; index++) {
        put(sink, index >= 0 && index < number.count ? number.digits[index] : '0');
        repeat(sink, '.', has_point && index == point - 1);
    }
    put_text(sink, exponent, end - exponent);
    repeat(sink, ' ', padding);
}

static int read_number(const char **format, va_list *arguments) {
    if (**format == '*')
        return ++*format, va_arg(*arguments, int);
    int64_t number = 0;
    for (; is_digit(**format); ++*format)
        number = number > INT32_MAX / 10 - 1 ? INT32_MAX : 10 * number + (**format - '0');
    return number;
}

/* Reads what follows a `%`. */
static struct form read_form(const char **format, va_list *arguments) {
    struct form form = {.plus = "", .precision = -1, .size = sizeof(int)};
    for (; **format && strchr("-0#+ '", **format); ++*format) {
        form.is_left |= **format == '-';
        form.has_zeros |= **format == '0';
        form.is_alternate |= **format == '#';
        form.plus = **format == '+' ? "+" : **format == ' ' && !*form.plus ? " " : form.plus;
    }
    if ((form.width = read_number(format, arguments)) < 0)
        form.is_left = true, form.width = -(unsigned)form.width;
    if (**format == '.')
        ++*format, form.precision = read_number(format, arguments);
    for (char previous = 0; **format && strchr("hlztjL", **format); previous = *(*format)++) {
        form.size = **format == 'h'                      ? (previous ? sizeof(char) : sizeof(short))
                    : **format == 'L'                    ? sizeof(long double)
                    : **format == 'j' || previous == 'l' ? sizeof(long long)
                                                         : sizeof(long);
    }
    form.letter = *(*format)++;
    return form;
}

/* Returns whether the conversion is one that it knows. */
static bool convert(struct sink *sink, struct form *form, va_list *arguments, bool is_wide) {
    switch (form->letter) {
    case '%':
        put(sink, '%');
        return true;
    case 'c':
        put_word(sink, form, "", &(char){va_arg(*arguments, int)}, 1);
        return !is_wide;
    case 's': {
        const char *text = va_arg(*arguments, char *) ?: "(null)";
        put_word(sink, form, "", text, strnlen(text, form->precision < 0 ? SIZE_MAX : (size_t)form->precision));
        return !is_wide;
    }
    case 'p': {
        uintptr_t address = va_arg(*arguments, uintptr_t);
        form->letter = 'x', form->is_alternate = true, form->size = sizeof address;
        address ? put_integer(sink, form, address) : put_word(sink, form, "", "(nil)", 5);
        return true;
    }
    case 'd': case 'i': case 'u': case 'o': case 'x': case 'X':
        form->size = smaller(form->size, sizeof(uint64_t));
        put_integer(sink, form, form->size > sizeof(int) ? va_arg(*arguments, uint64_t) : va_arg(*arguments, unsigned));
        return true;
    case 'e': case 'E': case 'f': case 'F': case 'g': case 'G':
        if (form->size > sizeof(double))
            put_real(sink, form, va_arg(*arguments, long double));
        else
            put_real(sink, form, va_arg(*arguments, double));
        return true;
    default:
        return false;
    }
}

static int print(struct sink *sink, const char *format, va_list given) {
    va_list arguments;
    va_copy(arguments, given);
    bool is_known = true;
    while (is_known && *format) {
        if (*format++ != '%') {
            put(sink, format[-1]);
            continue;
        }
        struct form form = read_form(&format, &arguments);
        is_known = convert(sink, &form, &arguments, format[-2] == 'l');
    }
    va_end(arguments);
    return checked(!is_known ? -EINVAL : sink->count > INT32_MAX ? -EOVERFLOW : (int32_t)sink->count);
}

PUBLIC int vfprintf(FILE *stream, const char *format, va_list arguments) {
    char buffer[1024];
    struct sink sink = {.start = buffer, .next = buffer, .end = buffer + sizeof buffer, .stream = stream};
    int count = print(&sink, format, arguments);
    drain(&sink);
    return sink.has_failed ? -1 : count;
}

PUBLIC int vsnprintf(char *buffer, size_t size, const char *format, va_list arguments) {
    struct sink sink = {.next = buffer, .end = size ? buffer + smaller(size - 1, ~(uintptr_t)buffer) : buffer};
    int count = print(&sink, format, arguments);
    if (size)
        *sink.next = 0;
    return count;
}

PUBLIC int vsprintf(char *buffer, const char *format, va_list arguments) {
    return vsnprintf(buffer, SIZE_MAX, format, arguments);
}

PUBLIC int vprintf(const char *format, va_list arguments) {
    return vfprintf(stdout, format, arguments);
}

#define WITH_ARGUMENTS(call)         \
    {                                \
        va_list arguments;           \
        va_start(arguments, format); \
        int count = call;            \
        va_end(arguments);           \
        return count;                \
    }

PUBLIC int printf(const char *format, ...) WITH_ARGUMENTS(vprintf(format, arguments))
PUBLIC int fprintf(FILE *stream, const char *format, ...) WITH_ARGUMENTS(vfprintf(stream, format, arguments))
PUBLIC int sprintf(char *buffer, const char *format, ...) WITH_ARGUMENTS(vsprintf(buffer, format, arguments))
PUBLIC int snprintf(char *buffer, size_t size, const char *format, ...)
    WITH_ARGUMENTS(vsnprintf(buffer, size, format, arguments))

PUBLIC void perror(const char *subject) {
    bool has_subject = subject && *subject;
    fprintf(stderr, "%s%s%s\n", has_subject ? subject : "", has_subject ? ": " : "", strerror(errno));
}

PUBLIC _Noreturn void __assert_fail(const char *condition, const char *file, unsigned line, const char *function) {
    fprintf(stderr, "%s:%u: %s: Assertion `%s' failed.\n", file, line, function, condition);
    abort();
}
