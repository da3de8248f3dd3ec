// For programs that lose blocks on purpose: wipes the stale pointers that would hide them.
#pragma once

#include "target.h"

__attribute__((noinline, unused)) static void scrub(void)
{
    char stack[16384];
    memset(stack, 0, sizeof stack);
    __asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "    pxor %%xmm\\n, %%xmm\\n\n"
                     ".endr\n"
                     ".irp name, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n"
                     "    xor %%\\name, %%\\name\n"
                     ".endr"
                     :
                     : "a"(stack)
                     : "memory", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2",
                       "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
                       "xmm13", "xmm14", "xmm15");
}
