#include "lua_entries.h"

_Static_assert(LUA_ENTRY_COUNT == 4096 && LUA_ENTRY_SIZE == 16, "the figures below");

__asm__(".pushsection .text\n"
        ".globl lua_entries\n"
        ".hidden lua_entries\n"
        ".type lua_entries, @function\n"
        ".balign 16\n"
        "lua_entries:\n"
        "    .cfi_startproc\n"
        "    .set number, 0\n"
        "    .rept 4096\n"
        "        endbr64\n"
        "        mov $number, %r8d\n"
        "        jmp lua_allocate\n"
        "        .balign 16\n"
        "        .set number, number + 1\n"
        "    .endr\n"
        "    .cfi_endproc\n"
        ".size lua_entries, . - lua_entries\n"
        ".popsection\n");
