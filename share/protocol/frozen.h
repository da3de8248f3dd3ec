// The description that memattach gives the reader of a program that it has copied or paused.
//
// The description is a file. It holds a header, the saved content of the mappings that a copy lacks, and then
// the tables, in the order of the counts in the header. Both ends come from one build.
#pragma once

#include "registers.h"
#include "share/util/ranges.h"

#include <string.h>

// The reader gets these descriptors. The last is the pagemap of the program itself, since that of a copy says
// nothing about shared mappings.
enum { FROZEN_DESCRIPTION, FROZEN_MEMORY, FROZEN_PAGEMAP, FROZEN_LIVE_PAGEMAP, FROZEN_FD_COUNT };

enum region_flag {
    REGION_READABLE = 1,
    REGION_WRITABLE = 2,
    REGION_EXECUTABLE = 4,
    REGION_SHARED = 8,
    REGION_FILE = 16,
    REGION_MAIN_STACK = 32,
    REGION_NO_POINTERS = 64, // the region is untouched, or belongs to a device or the tracking library
};

// The kernel backs anonymous huge pages with a file that nobody can open.
static inline bool frozen_path_is_anonymous(const char *path)
{
    return strcmp(path, "/anon_hugepage (deleted)") == 0 || strcmp(path, "/anon_hugepage") == 0;
}

struct frozen_region {
    uint64_t start, end, file_offset, flags;
    uint64_t saved_at; // the offset of its saved content in the description, or 0
    uint64_t path_at; // the offset of its path in the table of strings
};

struct frozen_header {
    uint64_t tables_at;
    uint64_t thread_count; // entries of struct thread_registers
    uint64_t region_count; // entries of struct frozen_region, sorted by address
    uint64_t own_count; // entries of struct range, which cover the tracking library's memory
    uint64_t kernel_word_count; // words that the kernel stores for the program and will hand back
    uint64_t text_size; // bytes of strings, each ended by a NUL
    uint64_t is_running; // the program was not held still, so no two pages need agree
    uint64_t shared_room; // what is left under the memory limits that it shares with us, or UINT64_MAX
};
