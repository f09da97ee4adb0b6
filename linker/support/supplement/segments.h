/* The module's own program headers. */

#include <elf.h>

extern const Elf64_Ehdr __ehdr_start;

static inline const Elf64_Phdr *program_headers(void) {
    return (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
}

/* The start of this thread's copy of the segment `template`, which ends at the thread pointer. */
static inline char *thread_local_block(const Elf64_Phdr *template) {
    return (char *)__builtin_thread_pointer() - ((template->p_memsz + template->p_align - 1) & -template->p_align);
}
