/* __tls_get_addr, for those who call it by hand, as D's collector does. A module has one block of thread-local data. */

#include "segments.h"
#include <stddef.h>

void *__tls_get_addr(const size_t *module_and_offset) {
    for (const Elf64_Phdr *header = program_headers(); header < program_headers() + __ehdr_start.e_phnum; header++)
        if (header->p_type == PT_TLS) return thread_local_block(header) + module_and_offset[1];
    return NULL;
}
