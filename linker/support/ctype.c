/* Character classes in the "C" locale. glibc's macros index these tables from -128 to 255. */

#include "support.h"

/* The bits of <ctype.h>. */
enum { UPPER = 0x100, LOWER = 0x200, ALPHA = 0x400, DIGIT = 0x800, XDIGIT = 0x1000, SPACE = 0x2000 };
enum { PRINT = 0x4000, GRAPH = 0x8000, BLANK = 1, CNTRL = 2, PUNCT = 4, ALNUM = 8 };

#define IN(c, first, last) ((c) >= (first) && (c) <= (last))
#define IS_ALPHA(c) IN((c) | 32, 'a', 'z')
#define CLASSES(c)                                                                                                \
    (IN(c, 'A', 'Z') * UPPER | IN(c, 'a', 'z') * LOWER | IS_ALPHA(c) * ALPHA | IN(c, '0', '9') * (DIGIT | XDIGIT) | \
     IN((c) | 32, 'a', 'f') * XDIGIT | IN(c, '\t', '\r') * SPACE | ((c) == '\t') * BLANK |                         \
     ((c) == ' ') * (SPACE | BLANK | PRINT) | (IN(c, 0, 31) || (c) == 127) * CNTRL |                               \
     IN(c, '!', '~') * (PRINT | GRAPH | (IS_ALPHA(c) || IN(c, '0', '9') ? ALNUM : PUNCT)))
#define TO_LOWER(c) (IN(c, 'A', 'Z') ? (c) + 32 : (c) < EOF ? (c) + 256 : (c))
#define TO_UPPER(c) (IN(c, 'a', 'z') ? (c) - 32 : (c) < EOF ? (c) + 256 : (c))

#define EACH_4(f, c) f(c), f(c + 1), f(c + 2), f(c + 3)
#define EACH_16(f, c) EACH_4(f, c), EACH_4(f, c + 4), EACH_4(f, c + 8), EACH_4(f, c + 12)
#define EACH_64(f, c) EACH_16(f, c), EACH_16(f, c + 16), EACH_16(f, c + 32), EACH_16(f, c + 48)
#define EACH_128(f, c) EACH_64(f, c), EACH_64(f, c + 64)
#define TABLE(type, name, f)                                                          \
    PUBLIC const type *const *name(void) {                                            \
        static const type table[] = {EACH_128(f, -128), EACH_128(f, 0), EACH_128(f, 128)}; \
        static const type *const zero = table + 128;                                  \
        return &zero;                                                                 \
    }

TABLE(uint16_t, __ctype_b_loc, CLASSES)
TABLE(int32_t, __ctype_tolower_loc, TO_LOWER)
TABLE(int32_t, __ctype_toupper_loc, TO_UPPER)

PUBLIC int tolower(int character) {
    return TO_LOWER(character);
}

PUBLIC int toupper(int character) {
    return TO_UPPER(character);
}

#define TEST(name, class)            \
    PUBLIC int name(int character) { \
        return CLASSES(character) & class; \
    }

TEST(isalnum, ALNUM)
TEST(isalpha, ALPHA)
TEST(isblank, BLANK)
TEST(iscntrl, CNTRL)
TEST(isdigit, DIGIT)
TEST(isgraph, GRAPH)
TEST(islower, LOWER)
TEST(isprint, PRINT)
TEST(ispunct, PUNCT)
TEST(isspace, SPACE)
TEST(isupper, UPPER)
TEST(isxdigit, XDIGIT)
