/* dlsym, dlvsym and dladdr. */

#include "libraries.h"
#include <elf.h>
#include <errno.h>

extern const Elf64_Ehdr __ehdr_start;
/* The start and the unwind entry of each function, in order, as distances from this header. */
extern const struct {
    uint32_t format, frames, count;
    int32_t entries[][2];
} __GNU_EH_FRAME_HDR;

/* Code that a profile has moved out of its library, in order. rewriter/src/metadata/runs.rs writes these. */
extern const struct run {
    uint32_t start, end;
    /* What is left of its function in the library, and where that function now starts. */
    uint32_t remainder, entry;
} __start___halite_runs[] __attribute__((weak)), __stop___halite_runs[] __attribute__((weak));

static const struct run *run_at(const char *address) {
    const struct run *low = __start___halite_runs, *high = __stop___halite_runs;
    while (low < high) {
        const struct run *middle = low + (high - low) / 2;
        if ((uintptr_t)address < middle->start) high = middle;
        else if ((uintptr_t)address >= middle->end) low = middle + 1;
        else return middle;
    }
    return NULL;
}

static struct library *library_at(const char *address) {
    const struct run *run = run_at(address);
    if (run) address = (const char *)(uintptr_t)run->remainder;
    EACH_LIBRARY(library) {
        if (library->code <= address && address < library->code_end) return library;
        if (library->image <= address && address < library->image_end) return library;
    }
    return NULL;
}

/* Whether one global library is searched before another. */
static int is_before(const struct library *one, const struct library *other) {
    return one->is_global == other->is_global ? one < other : one->is_global < other->is_global;
}

/* The first definition among the global libraries, or among those that come `after` one. */
static const struct symbol *find_global(const struct library *after, const char *name, const char *version) {
    const struct library *first = NULL;
    const struct symbol *found = NULL, *symbol;
    EACH_LIBRARY(library) {
        if (!library->is_global || !library->contents || (first && is_before(first, library))) continue;
        if (after && !(after->is_global && is_before(after, library))) continue;
        if ((symbol = __halite_look_up(&library->contents->exports, name, version))) found = symbol, first = library;
    }
    return found;
}

const struct symbol *__halite_find_symbol(void *handle, const char *name, const char *version, const char *caller) {
    struct library *list[LIBRARY_COUNT + 1], *user = library_at(caller);
    const struct symbol *symbol = NULL;
    int is_global = handle == RTLD_DEFAULT || handle == RTLD_NEXT || handle == PROGRAM;
    size_t count = 0;
    keep_contents();
    if (handle == RTLD_DEFAULT || handle == PROGRAM) symbol = __halite_look_up(&__halite_static_symbols[0], name, version);
    if (is_global && !symbol) symbol = find_global(handle == RTLD_NEXT ? user : NULL, name, version);
    // A plugin also sees itself and what it needs.
    if (!is_global && handle != SYSTEM) count = __halite_library_closure(handle, list);
    else if (is_global && handle != PROGRAM && user) count = __halite_library_closure(user, list);
    for (size_t i = handle == RTLD_NEXT; i < count && !symbol; i++)
        if (list[i]->contents) symbol = __halite_look_up(&list[i]->contents->exports, name, version);
    return symbol ? symbol : __halite_look_up(&__halite_static_symbols[1], name, version);
}

static void *find(void *handle, const char *name, const char *version, const char *caller) {
    const struct symbol *symbol = __halite_find_symbol(handle, name, version, caller);
    if (!symbol) return __halite_library_error(name, "undefined symbol; add its library with --plugin, even if that is the C library", "");
    return symbol->flags & IS_THREAD_LOCAL ? (char *)__builtin_thread_pointer() + (intptr_t)symbol->address : symbol->address;
}

void *dlsym(void *handle, const char *name) {
    return find(handle, name, NULL, __builtin_return_address(0));
}

void *dlvsym(void *handle, const char *name, const char *version) {
    return find(handle, name, version, __builtin_return_address(0));
}

/* The start of the function that holds an address of the moved code. */
static const char *function_at(const char *address) {
    const char *header = (const char *)&__GNU_EH_FRAME_HDR;
    const struct run *run = run_at(address);
    if (run) return (const char *)(uintptr_t)run->entry;
    size_t low = 0, high = __GNU_EH_FRAME_HDR.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (header + __GNU_EH_FRAME_HDR.entries[middle][0] <= address) low = middle + 1;
        else high = middle;
    }
    const char *start = low ? header + __GNU_EH_FRAME_HDR.entries[low - 1][0] : NULL;
    for (run = __start___halite_runs; run < __stop___halite_runs; run++)
        if (run->remainder == (uintptr_t)start) return (const char *)(uintptr_t)run->entry;
    return start;
}

/* Moved code has another size than its symbol says, so there a symbol must be at the start of the `function`. */
static int name_address(const struct table *table, const char *address, const char *function, Dl_info *info) {
    for (const struct symbol *symbol = table->symbols; symbol < table->symbols + table->count; symbol++) {
        int holds = function ? symbol->address == function : (size_t)(address - symbol->address) < symbol->size;
        if ((holds || symbol->address == address) && !(symbol->flags & IS_THREAD_LOCAL)) {
            info->dli_sname = table->strings + symbol->name, info->dli_saddr = symbol->address;
            return 1;
        }
    }
    return 0;
}

int dladdr(const void *pointer, Dl_info *info) {
    const Elf64_Phdr *segments = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff), *home = NULL;
    for (size_t i = 0; i < __ehdr_start.e_phnum; i++)
        if (segments[i].p_type == PT_LOAD && (uintptr_t)pointer - segments[i].p_vaddr < segments[i].p_memsz) home = &segments[i];
    if (!home) return 0;
    keep_contents();
    const char *function = home->p_flags & PF_X ? function_at(pointer) : NULL;
    struct library *library = library_at(pointer);
    *info = (Dl_info){.dli_fname = program_invocation_name, .dli_fbase = (void *)segments[0].p_vaddr};
    if (library && !library->is_executable) info->dli_fname = library->names, info->dli_fbase = (void *)library->code;
    if (library && library->contents) name_address(&library->contents->exports, pointer, function, info);
    else if (!name_address(&__halite_static_symbols[0], pointer, function, info)
             && name_address(&__halite_static_symbols[1], pointer, function, info))
        info->dli_fname = "libc.so.6";
    return 1;
}

/* There are no ELF symbols or link maps to give. */
int dladdr1(const void *pointer, Dl_info *info, void **extra, int flags) {
    (void)extra;
    return flags ? 0 : dladdr(pointer, info);
}
