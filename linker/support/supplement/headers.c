/* dl_iterate_phdr, which shows the program and then each library that has started. */

#include "libraries.h"
#include "segments.h"
#include <link.h>

static int is_shown(const struct library *library) {
    return library->is_started && !library->is_executable;
}

static Elf64_Phdr segment(uintptr_t start, uintptr_t end, uint32_t flags) {
    return (Elf64_Phdr){.p_type = PT_LOAD, .p_flags = flags, .p_vaddr = start, .p_filesz = end - start, .p_memsz = end - start};
}

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    const Elf64_Phdr *own = program_headers();
    size_t shown = 0, count = 0;
    EACH_LIBRARY(library) shown += is_shown(library);

    // The text is the first segment. The program has what the libraries leave of it, and their code is in their order.
    Elf64_Phdr headers[shown + __ehdr_start.e_phnum + 3], frames = {0};
    uintptr_t start = own[0].p_vaddr;
    size_t left = shown;
    EACH_LIBRARY(library) if (is_shown(library) && left && (uintptr_t)library->code >= start) {
        if ((uintptr_t)library->code > start) headers[count++] = segment(start, (uintptr_t)library->code, PF_R | PF_X);
        start = (uintptr_t)library->code_end, left--;
    }
    headers[count++] = segment(start, own[0].p_vaddr + own[0].p_memsz, PF_R | PF_X);
    struct dl_phdr_info info = {.dlpi_name = "", .dlpi_adds = shown + 1};
    for (size_t i = 1; i < __ehdr_start.e_phnum; i++) {
        headers[count++] = own[i];
        if (own[i].p_type == PT_GNU_EH_FRAME) frames = own[i];
        if (own[i].p_type == PT_TLS) info.dlpi_tls_modid = 1, info.dlpi_tls_data = thread_local_block(&own[i]);
    }
    info.dlpi_phdr = shown ? headers : own, info.dlpi_phnum = shown ? count : __ehdr_start.e_phnum;
    int result = visit(&info, sizeof info, data);

    EACH_LIBRARY(library) if (is_shown(library) && !result) {
        uintptr_t base = (uintptr_t)library->code;
        Elf64_Phdr parts[] = {
            segment(0, (uintptr_t)library->code_end - base, PF_R | PF_X),
            segment((uintptr_t)library->image - base, (uintptr_t)library->image_end - base, PF_R | PF_W),
            frames,
        };
        parts[2].p_vaddr -= base;
        info = (struct dl_phdr_info){base, library->names, parts, 3, .dlpi_adds = shown + 1};
        result = visit(&info, sizeof info, data);
    }
    return result;
}
