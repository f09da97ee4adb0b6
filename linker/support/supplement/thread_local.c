/* __tls_get_addr, for those who call it by hand, as D's collector does. A module has one block of thread-local data. */

#include <elf.h>
#include <stddef.h>

extern const Elf64_Ehdr __ehdr_start;

void *__tls_get_addr(const size_t *module_and_offset) {
    const Elf64_Phdr *headers = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
    size_t size = 0;
    for (size_t i = 0; i < __ehdr_start.e_phnum; i++)
        if (headers[i].p_type == PT_TLS) size = (headers[i].p_memsz + headers[i].p_align - 1) & -headers[i].p_align;
    return (char *)__builtin_thread_pointer() - size + module_and_offset[1];
}
