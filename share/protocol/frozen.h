// How memattach describes a program that it has frozen, by a copy or by a pause, to the reader.
//
// The description is a file: a header, the saved content of the mappings that a copy lacks, and the
// tables in the order of the header's counts. Both ends come from one build.
#pragma once

#include "registers.h"

// LIVE_PAGEMAP is the program's own, since a copy's says nothing of shared mappings.
enum { FROZEN_DESCRIPTION, FROZEN_MEMORY, FROZEN_PAGEMAP, FROZEN_LIVE_PAGEMAP, FROZEN_FD_COUNT };

enum region_flag {
    REGION_READABLE = 1,
    REGION_WRITABLE = 2,
    REGION_EXECUTABLE = 4,
    REGION_SHARED = 8,
    REGION_FILE = 16,
    REGION_MAIN_STACK = 32,
    REGION_NO_POINTERS = 64, // untouched, a device's, or the tracking library's
};

struct frozen_region {
    uint64_t start, end, file_offset, flags;
    uint64_t saved_at; // where in the description its content is, or 0
    uint64_t path_at; // in the text
};

struct span {
    uint64_t start, end;
};

struct frozen_header {
    uint64_t tables_at;
    uint64_t thread_count; // struct thread_registers
    uint64_t region_count; // struct frozen_region, by address
    uint64_t own_count; // struct span: the tracking library's memory
    uint64_t kernel_word_count; // uint64_t: what the kernel keeps for the program, and will hand back
    uint64_t text_size; // NUL-ended strings
};
