/* What _dl_find_object means to a linked file, which may have an unwinder of its own.

   That asks about return addresses, which may include the sandbox's base. The unwind tables hold distances, so they agree
   with such an address if the unwinder finds them at the same base. */

#include <stdint.h>

/* The start of glibc's struct dl_find_object. */
struct object {
    uint64_t flags, start, end, link_map, unwind_index;
};

int _dl_find_object(uint64_t address, struct object *object);

int __halite_find_object(uint64_t address, struct object *object) {
    uint64_t base = address - (uint32_t)address;
    if (_dl_find_object(address - base, object)) return -1;
    object->start += base, object->end += base;
    if (object->unwind_index) object->unwind_index += base;
    return 0;
}
