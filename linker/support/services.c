/* Gives each service its address. */

#define SERVICE(number, name, ...) __asm__(".globl __nacl_" #name "\n.set __nacl_" #name ", 0x10000 + 32 * " #number);
#include "services.h"
