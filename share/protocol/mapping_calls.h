// Lists the functions of libc that change the address space. They are hooked for the mmap and brk sources.
#pragma once

#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum mapping_call {
    CALL_MMAP,
    CALL_MUNMAP,
    CALL_MREMAP,
    CALL_MPROTECT,
    CALL_MADVISE,
    CALL_BRK,
    MAPPING_CALLS
};

static const char *const mapping_call_names[MAPPING_CALLS] = {"mmap",     "munmap",  "mremap",
                                                              "mprotect", "madvise", "brk"};

// The brk source needs most of the mapping calls too, because malloc maps the arenas of further threads.
static inline bool mapping_call_is_wanted(size_t call, uint32_t track)
{
    return track & (call == CALL_BRK || call == CALL_MADVISE ? TRACK_BRK : TRACK_MMAP | TRACK_BRK);
}
