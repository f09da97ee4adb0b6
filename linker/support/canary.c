/* What objects that were built with a stack protector call when it finds a damaged frame. */
#include "support.h"

PUBLIC _Noreturn void __stack_chk_fail(void) {
    __builtin_trap();
}

PUBLIC _Noreturn void __stack_chk_fail_local(void) {
    __builtin_trap();
}
