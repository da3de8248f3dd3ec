// Reads /proc/PID/pagemap a window at a time. The kernel holds the program's map lock for one
// window only, where smaps holds it for a whole mapping.
#pragma once

#include "machine.h"

#include <unistd.h>

enum { PAGEMAP_WINDOW_PAGES = 512, PAGEMAP_WINDOW_SIZE = PAGEMAP_WINDOW_PAGES * MACHINE_PAGE_SIZE };

#define PAGEMAP_PRESENT ((uint64_t)1 << 63)
#define PAGEMAP_SWAPPED ((uint64_t)1 << 62)
#define PAGEMAP_FILE_OR_SHARED ((uint64_t)1 << 61)

// At most one window. Returns how many entries it read: none once the address space is gone.
static inline size_t pagemap_read(int pagemap, uint64_t start, uint64_t end,
                                  uint64_t entries[PAGEMAP_WINDOW_PAGES])
{
    ssize_t size = pread(pagemap, entries, (end - start) / MACHINE_PAGE_SIZE * sizeof *entries,
                         (off_t)(start / MACHINE_PAGE_SIZE * sizeof *entries));
    return size > 0 ? (size_t)size / sizeof *entries : 0;
}
