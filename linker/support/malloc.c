/* The heap: one run of chunks that `brk` extends, with the free ones in lists by size.

   No two free chunks are neighbours. The run ends with a fence, which is a chunk of size zero that is in use.
   A few small chunks of each size are kept as spares when they are freed. They stay marked as in use. */

#include "support.h"

struct chunk {
    /* Zero in the first chunk. */
    uint32_t previous_size;
    /* Counts this header. The lowest bit is IN_USE. */
    uint32_t size;
    /* The caller's bytes start here, unless the chunk is free. */
    struct chunk *next_free, **link;
};

enum { IN_USE = 1, HEADER = 8, ALIGNMENT = 16, SMALLEST = 32, GROWTH = 4 * MAP_UNIT };
/* Below this, a list has chunks of one size. Above, there are four lists for each power of two. */
enum { EXACT_BITS = 10, EXACT_LISTS = (1 << EXACT_BITS) / ALIGNMENT, LISTS = EXACT_LISTS + 4 * (32 - EXACT_BITS) };
/* How many chunks of a list are tried before a list of larger ones. */
enum { TRIES = 16 };
enum { SPARES = 16 };
static const uint32_t LARGEST = UINT32_MAX - 2 * GROWTH;

static struct chunk *lists[LISTS], *fence;
/* A bit for each list that may have a chunk. */
static uint32_t filled[LISTS / 32 + 1];
static struct {
    struct chunk *first;
    unsigned count;
} spares[EXACT_LISTS];
static bool heap_lock;

static uint32_t size_of(const struct chunk *chunk) {
    return chunk->size & ~IN_USE;
}

static struct chunk *after(struct chunk *chunk) {
    return (struct chunk *)((char *)chunk + size_of(chunk));
}

static struct chunk *chunk_of(void *block) {
    return (struct chunk *)((char *)block - HEADER);
}

static void set_size(struct chunk *chunk, uint32_t size_and_use) {
    chunk->size = size_and_use;
    after(chunk)->previous_size = size_of(chunk);
}

static unsigned list_for(uint32_t size) {
    unsigned power = 31 - __builtin_clz(size);
    return power < EXACT_BITS ? size / ALIGNMENT : EXACT_LISTS + 4 * (power - EXACT_BITS) + (size >> (power - 2) & 3);
}

/* Takes a free chunk off its list, and returns its size. */
static uint32_t unlist(struct chunk *chunk) {
    *chunk->link = chunk->next_free;
    if (chunk->next_free)
        chunk->next_free->link = chunk->link;
    return chunk->size;
}

/* Makes a chunk free, together with its free neighbours. */
static void release(struct chunk *chunk) {
    uint32_t size = size_of(chunk);
    struct chunk *previous = (struct chunk *)((char *)chunk - chunk->previous_size), *next = after(chunk);
    /* This lets `free` notice a second call, even if the chunk joins the one before. */
    chunk->size = size;
    if (!(next->size & IN_USE))
        size += unlist(next);
    if (previous != chunk && !(previous->size & IN_USE))
        size += unlist(chunk = previous);
    set_size(chunk, size);

    unsigned list = list_for(size);
    chunk->link = &lists[list];
    if ((chunk->next_free = lists[list]))
        chunk->next_free->link = &chunk->next_free;
    lists[list] = chunk;
    filled[list / 32] |= 1u << list % 32;
}

/* Cuts a chunk that is in use in two, and returns the second. */
static struct chunk *split(struct chunk *chunk, uint32_t size) {
    uint32_t rest = size_of(chunk) - size;
    set_size(chunk, size | IN_USE);
    set_size(after(chunk), rest | IN_USE);
    return after(chunk);
}

static void trim(struct chunk *chunk, uint32_t size) {
    if (size_of(chunk) - size >= SMALLEST)
        release(split(chunk, size));
}

static struct chunk *find_free(uint32_t size) {
    unsigned list = list_for(size), tries = TRIES;
    for (struct chunk *chunk = lists[list]; chunk && tries--; chunk = chunk->next_free)
        if (chunk->size >= size)
            return chunk;
    for (list++; list < LISTS;) {
        uint32_t from_here = filled[list / 32] >> list % 32;
        if (!from_here) {
            list = (list | 31) + 1;
            continue;
        }
        list += __builtin_ctz(from_here);
        if (lists[list])
            return lists[list];
        filled[list / 32] &= ~(1u << list % 32);
    }
    return NULL;
}

/* The free chunk before the fence, or else the fence. */
static struct chunk *tail(void) {
    struct chunk *last = (struct chunk *)((char *)fence - fence->previous_size);
    return last->size & IN_USE ? fence : last;
}

/* Makes the tail a free chunk of at least `size` bytes. */
static bool grow(uint32_t size) {
    struct chunk *old = fence ? fence : pointer(((__nacl_brk(0) + ALIGNMENT - 1) & -ALIGNMENT) + HEADER);
    uint64_t end = ((uint64_t)(uintptr_t)(fence ? tail() : old) + size + GROWTH) & -MAP_UNIT;
    if (end > UINT32_MAX || (uint32_t)__nacl_brk(end) != end)
        return false;
    if (!fence)
        old->previous_size = 0;
    fence = pointer(end - HEADER);
    fence->size = IN_USE;
    set_size(old, (char *)fence - (char *)old);
    release(old);
    return true;
}

/* The size of the chunk for a request, or zero if there can be none. */
static uint32_t chunk_size(size_t size) {
    return size > LARGEST ? 0 : size + HEADER < SMALLEST ? SMALLEST : (size + HEADER + ALIGNMENT - 1) & -ALIGNMENT;
}

PUBLIC void *memalign(size_t alignment, size_t request) {
    if (alignment & (alignment - 1))
        return errno = EINVAL, NULL;
    size_t slack = alignment > ALIGNMENT ? alignment + SMALLEST : 0;
    uint32_t size = chunk_size(request);
    if (!size || size > LARGEST || slack > LARGEST - size)
        return errno = ENOMEM, NULL;

    lock(&heap_lock);
    struct chunk *chunk = find_free(size + slack);
    if (!chunk && ((fence && size_of(tail()) >= size + slack) || grow(size + slack)))
        chunk = tail();
    if (chunk) {
        chunk->size = unlist(chunk) | IN_USE;
        if (slack) {
            struct chunk *skipped = chunk;
            chunk = split(chunk, SMALLEST + (-((uintptr_t)chunk + SMALLEST + HEADER) & (alignment - 1)));
            release(skipped);
        }
        trim(chunk, size);
    }
    unlock(&heap_lock);
    return chunk ? &chunk->next_free : (errno = ENOMEM, NULL);
}
ALIAS(aligned_alloc, memalign);

PUBLIC void *malloc(size_t size) {
    unsigned list = chunk_size(size) / ALIGNMENT;
    struct chunk *spare = NULL;
    lock(&heap_lock);
    if (list < EXACT_LISTS && (spare = spares[list].first)) {
        spares[list].first = spare->next_free;
        spares[list].count--;
    }
    unlock(&heap_lock);
    return spare ? &spare->next_free : memalign(ALIGNMENT, size);
}

PUBLIC int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *))
        return EINVAL;
    void *block = memalign(alignment, size);
    return block ? (*result = block, 0) : errno;
}

PUBLIC void *calloc(size_t count, size_t size) {
    void *block = malloc(__builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size);
    return block ? memset(block, 0, size) : NULL;
}

PUBLIC void free(void *block) {
    if (!block)
        return;
    struct chunk *chunk = chunk_of(block);
    unsigned list = chunk->size / ALIGNMENT;
    lock(&heap_lock);
    if (!(chunk->size & IN_USE) || (list < EXACT_LISTS && chunk == spares[list].first)) {
        abort();
    } else if (list < EXACT_LISTS && spares[list].count < SPARES) {
        chunk->next_free = spares[list].first;
        spares[list].first = chunk;
        spares[list].count++;
    } else {
        release(chunk);
    }
    unlock(&heap_lock);
}

PUBLIC size_t malloc_usable_size(void *block) {
    return block ? size_of(chunk_of(block)) - HEADER : 0;
}

static bool resize_in_place(struct chunk *chunk, uint32_t size) {
    lock(&heap_lock);
    if (after(chunk) == tail() && size_of(chunk) + size_of(tail()) < size)
        grow(size - size_of(chunk));
    struct chunk *next = after(chunk);
    if (size_of(chunk) < size && !(next->size & IN_USE) && size_of(chunk) + next->size >= size)
        set_size(chunk, chunk->size + unlist(next));
    bool fits = size_of(chunk) >= size;
    if (fits)
        trim(chunk, size);
    unlock(&heap_lock);
    return fits;
}

PUBLIC void *realloc(void *block, size_t size) {
    if (block && !size)
        return free(block), NULL;
    if (block && chunk_size(size) && resize_in_place(chunk_of(block), chunk_size(size)))
        return block;
    void *moved = malloc(size);
    if (moved && block) {
        memcpy(moved, block, malloc_usable_size(block));
        free(block);
    }
    return moved;
}

PUBLIC void *reallocarray(void *block, size_t count, size_t size) {
    return realloc(block, __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size);
}
