/* The `str` functions, in the "C" locale. */

#include "support.h"

PUBLIC size_t strnlen(const char *text, size_t limit) {
    const char *end = memchr(text, 0, limit);
    return end ? (size_t)(end - text) : limit;
}

PUBLIC char *stpcpy(char *to, const char *from) {
    size_t length = strlen(from);
    return (char *)memcpy(to, from, length + 1) + length;
}

PUBLIC char *strcpy(char *to, const char *from) {
    return memcpy(to, from, strlen(from) + 1);
}

PUBLIC char *strncpy(char *to, const char *from, size_t size) {
    size_t length = strnlen(from, size);
    memset(to + length, 0, size - length);
    return memcpy(to, from, length);
}

PUBLIC char *strncat(char *to, const char *from, size_t limit) {
    size_t length = strnlen(from, limit);
    ((char *)memcpy(to + strlen(to), from, length))[length] = 0;
    return to;
}

PUBLIC char *strcat(char *to, const char *from) {
    return strncat(to, from, SIZE_MAX);
}

PUBLIC char *strndup(const char *text, size_t limit) {
    size_t length = strnlen(text, limit);
    char *copy = calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

PUBLIC char *strdup(const char *text) {
    return strndup(text, SIZE_MAX);
}

PUBLIC int strncmp(const char *one, const char *other, size_t limit) {
    for (; limit && *one && *one == *other; limit--)
        one++, other++;
    return limit ? (unsigned char)*one - (unsigned char)*other : 0;
}

PUBLIC int strncasecmp(const char *one, const char *other, size_t limit) {
    for (; limit; limit--, one++, other++) {
        int difference = tolower((unsigned char)*one) - tolower((unsigned char)*other);
        if (difference || !*one)
            return difference;
    }
    return 0;
}

PUBLIC int strcasecmp(const char *one, const char *other) {
    return strncasecmp(one, other, SIZE_MAX);
}

PUBLIC char *strchr(const char *text, int character) {
    for (; *text != (char)character; text++)
        if (!*text)
            return NULL;
    return (char *)text;
}

PUBLIC char *strrchr(const char *text, int character) {
    for (size_t index = strlen(text) + 1; index--;)
        if (text[index] == (char)character)
            return (char *)text + index;
    return NULL;
}

PUBLIC char *strstr(const char *text, const char *part) {
    for (size_t length = strlen(part); strncmp(text, part, length); text++)
        if (!*text)
            return NULL;
    return (char *)text;
}

static size_t span(const char *text, const char *set, bool is_in_set) {
    size_t length = 0;
    while (text[length] && (strchr(set, text[length]) != NULL) == is_in_set)
        length++;
    return length;
}

PUBLIC size_t strspn(const char *text, const char *set) {
    return span(text, set, true);
}

PUBLIC size_t strcspn(const char *text, const char *set) {
    return span(text, set, false);
}

PUBLIC char *strpbrk(const char *text, const char *set) {
    text += strcspn(text, set);
    return *text ? (char *)text : NULL;
}

PUBLIC char *strtok_r(char *text, const char *separators, char **rest) {
    text = text ? text : *rest;
    text += strspn(text, separators);
    *rest = text + strcspn(text, separators);
    if (**rest)
        *(*rest)++ = 0;
    return *text ? text : NULL;
}

PUBLIC char *strtok(char *text, const char *separators) {
    static char *rest;
    return strtok_r(text, separators, &rest);
}

/* Only the errors that the services and this library commonly give have words. */
PUBLIC char *strerror(int error) {
    static char *const messages[] = {
        [0] = "Success",
        [1] = "Operation not permitted",
        [2] = "No such file or directory",
        [4] = "Interrupted system call",
        [5] = "Input/output error",
        [9] = "Bad file descriptor",
        [11] = "Resource temporarily unavailable",
        [12] = "Cannot allocate memory",
        [13] = "Permission denied",
        [14] = "Bad address",
        [16] = "Device or resource busy",
        [17] = "File exists",
        [19] = "No such device",
        [20] = "Not a directory",
        [21] = "Is a directory",
        [22] = "Invalid argument",
        [24] = "Too many open files",
        [25] = "Inappropriate ioctl for device",
        [27] = "File too large",
        [28] = "No space left on device",
        [29] = "Illegal seek",
        [30] = "Read-only file system",
        [32] = "Broken pipe",
        [33] = "Numerical argument out of domain",
        [34] = "Numerical result out of range",
        [35] = "Resource deadlock avoided",
        [36] = "File name too long",
        [38] = "Function not implemented",
        [40] = "Too many levels of symbolic links",
        [75] = "Value too large for defined data type",
        [110] = "Connection timed out",
        [122] = "Disk quota exceeded",
    };
    return (unsigned)error < sizeof messages / sizeof *messages && messages[error] ? messages[error] : "Unknown error";
}
