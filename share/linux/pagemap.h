// Reads /proc/PID/pagemap a window at a time. The kernel holds the program's map lock for one
// window only, where smaps holds it for a whole mapping.
#pragma once

#include <stdint.h>
#include <unistd.h>

enum { PAGEMAP_WINDOW_PAGES = 512 };

static inline uint64_t pagemap_window_size(void)
{
    return PAGEMAP_WINDOW_PAGES * (uint64_t)getpagesize();
}

#define PAGEMAP_PRESENT ((uint64_t)1 << 63)
#define PAGEMAP_SWAPPED ((uint64_t)1 << 62)
#define PAGEMAP_FILE_OR_SHARED ((uint64_t)1 << 61)

// Reads at most one window. Returns the number of entries, which is 0 once the address space is gone.
static inline size_t pagemap_read(int pagemap, uint64_t start, uint64_t end,
                                  uint64_t entries[PAGEMAP_WINDOW_PAGES])
{
    uint64_t page_size = (uint64_t)getpagesize();
    ssize_t size = pread(pagemap, entries, (end - start) / page_size * sizeof *entries,
                         (off_t)(start / page_size * sizeof *entries));
    return size > 0 ? (size_t)size / sizeof *entries : 0;
}
