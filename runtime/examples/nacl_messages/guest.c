// The untrusted module. It answers each message, and trusts the length that the message states.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void post_message(const char *text);

void handle_message(const char *message) {
    char *name, reply[64];
    char copy[32] = {0};
    size_t length = strtoul(message, &name, 10);
    memcpy(copy, name + 1, length);
    snprintf(reply, sizeof reply, "hello, %s", copy);
    post_message(reply);
}
