/* The `mem` functions, `strlen` and `strcmp`, which are hot in compute libraries and so use SSE2. */

#include "support.h"

typedef char vector __attribute__((vector_size(16), aligned(1)));
typedef uint64_t eight_bytes __attribute__((aligned(1)));
typedef uint32_t four_bytes __attribute__((aligned(1)));
typedef uint16_t two_bytes __attribute__((aligned(1)));

/* From this size on, a string instruction is faster than a loop. */
enum { LONG = 1024 };

#define AT(type, address) (*(type *)(address))

/* Copies one to two units. It reads before it writes, so the ranges may overlap. */
#define COPY_ENDS(type)                                                        \
    do {                                                                       \
        type first = AT(type, from), last = AT(type, from + size - sizeof last); \
        AT(type, to) = first;                                                  \
        AT(type, to + size - sizeof last) = last;                              \
    } while (0)

/* A bit for each byte that is the same in both. */
static unsigned equal_bytes(vector one, vector other) {
    return __builtin_ia32_pmovmskb128((vector)(one == other));
}

static void copy_long(char *to, const char *from, size_t size) {
    vector first = AT(vector, from), last = AT(vector, from + size - 16);
    if ((uintptr_t)(to - from) < size) {
        for (size_t end = size; end > 16; end -= 16)
            AT(vector, to + end - 16) = AT(vector, from + end - 16);
        AT(vector, to) = first;
    } else if (size >= LONG && (uintptr_t)(from - to) >= size) {
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
    } else {
        for (size_t start = 0; start < size - 16; start += 16)
            AT(vector, to + start) = AT(vector, from + start);
        AT(vector, to + size - 16) = last;
    }
}

PUBLIC void *memmove(void *to, const void *from, size_t size) {
    if (size > 32)
        copy_long(to, from, size);
    else if (size >= 16)
        COPY_ENDS(vector);
    else if (size >= 8)
        COPY_ENDS(eight_bytes);
    else if (size >= 4)
        COPY_ENDS(four_bytes);
    else if (size >= 2)
        COPY_ENDS(two_bytes);
    else if (size)
        AT(char, to) = AT(char, from);
    return to;
}
ALIAS(memcpy, memmove);

PUBLIC void *mempcpy(void *to, const void *from, size_t size) {
    return memcpy(to, from, size) + size;
}

PUBLIC void *memset(void *to, int byte, size_t size) {
    if (size >= LONG) {
        void *next = to;
        __asm__ volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(byte) : "memory");
    } else if (size >= 16) {
        vector filling = (vector){0} + (char)byte;
        for (size_t start = 0; start < size - 16; start += 16)
            AT(vector, to + start) = filling;
        AT(vector, to + size - 16) = filling;
    } else {
        while (size--)
            AT(char, to + size) = byte;
    }
    return to;
}

PUBLIC int memcmp(const void *one, const void *other, size_t size) {
    for (; size >= 16 && equal_bytes(AT(vector, one), AT(vector, other)) == 0xffff; size -= 16)
        one += 16, other += 16;
    for (; size; size--, one++, other++)
        if (AT(char, one) != AT(char, other))
            return AT(unsigned char, one) - AT(unsigned char, other);
    return 0;
}
ALIAS(bcmp, memcmp);

/* It reads whole aligned vectors, which never reach into another page. */
PUBLIC void *memchr(const void *bytes, int byte, size_t size) {
    vector wanted = (vector){0} + (char)byte;
    for (size_t offset = 0; offset < size;) {
        unsigned skipped = (uintptr_t)(bytes + offset) % 16;
        unsigned found = equal_bytes(AT(vector, bytes + offset - skipped), wanted) >> skipped;
        if (found)
            return __builtin_ctz(found) + offset < size ? (void *)bytes + offset + __builtin_ctz(found) : NULL;
        offset += 16 - skipped;
    }
    return NULL;
}

PUBLIC void *memrchr(const void *bytes, int byte, size_t size) {
    while (size--)
        if (AT(char, bytes + size) == (char)byte)
            return (void *)bytes + size;
    return NULL;
}

PUBLIC size_t strlen(const char *text) {
    return (char *)memchr(text, 0, SIZE_MAX) - text;
}

static bool is_near_page_end(const char *bytes) {
    return (uintptr_t)bytes % 4096 > 4096 - sizeof(vector);
}

PUBLIC int strcmp(const char *one, const char *other) {
    while (*one && *one == *other) {
        size_t step = 1;
        if (!is_near_page_end(one) && !is_near_page_end(other)) {
            unsigned ends = equal_bytes(AT(vector, one), (vector){0});
            step = __builtin_ctz(ends | ~equal_bytes(AT(vector, one), AT(vector, other)));
        }
        one += step, other += step;
    }
    return (unsigned char)*one - (unsigned char)*other;
}
ALIAS(strcoll, strcmp);
