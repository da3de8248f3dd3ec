// The address space under study, of a frozen process or in a core: its regions, threads and bytes.
// Nothing in it is trusted. Pages that a process never touched are not read, so they stay untouched.
#pragma once

#include "machine.h"
#include "reader/heap/spans.h"
#include "share/util/error.h"

enum { WORD_SIZE = sizeof(uint64_t), PIECE_SIZE = 256 << 10, PIECE_WORDS = PIECE_SIZE / WORD_SIZE };

// No address of a program reaches this, so sums of an address and a smaller size cannot wrap.
#define SPACE_END ((uint64_t)1 << 56)

struct region {
    uint64_t start, end, file_offset;
    unsigned flags; // enum region_flag
    const char *path; // never NULL
    // Its first `stored_size` bytes are at `stored_at` in `fd`.
    int fd;
    uint64_t stored_at, stored_size;
    int pagemap; // tells which pages are worth reading; -1 where all are
};

// A stretch of whole pages, as read.
struct piece {
    uint64_t start, end;
    uint64_t *words;
};

typedef VECTOR(char *) note_list;

struct space {
    VECTOR(struct region) regions; // by address, in whole pages, none overlapping
    VECTOR(struct thread_registers) threads;
    span_list own; // the tracking library's memory
    VECTOR(uint64_t) kernel_words;
    char *text; // holds the paths
    bool is_live, knows_files;
    bool lacks_roots; // pointers may lie in what is missing, so no block can be called lost
    int failure; // an errno, once reading has failed for good
    note_list notes; // what the user must know before trusting the result

    // For what a core leaves to the mapped files. Returns a descriptor that stays the callee's, or -1.
    int (*open_file)(struct space *space, const struct region *region);
    // Told of each piece read.
    void (*on_progress)(void *context, uint64_t bytes);
    void *progress_context;

    struct space_caches *caches;
};

void space_init(struct space *space);
void space_deinit(struct space *space);

void space_note(struct space *space, const char *format, ...) PRINTF_LIKE(2, 3);

// The first region that ends after `address`, or NULL.
const struct region *space_region_from(const struct space *space, uint64_t address);
// The one that contains it, or NULL.
const struct region *space_region(const struct space *space, uint64_t address);

// For small reads, through a cache. What cannot be read becomes zeros.
bool space_read(struct space *space, uint64_t address, void *bytes, size_t size);
uint64_t space_word(struct space *space, uint64_t address);

// Reads the first pages from `from` up to `limit` in which the program may have stored something.
// NULL if there are none. The piece lasts until the next call.
const struct piece *space_next_piece(struct space *space, uint64_t from, uint64_t limit);

// How much of the range is in memory. Only for a live space.
uint64_t space_resident(struct space *space, struct span span);

// False if a read has failed, so that no result can be trusted.
bool space_check_reads(const struct space *space, struct error *error);

static inline bool region_is_anonymous_data(const struct region *region)
{
    return (region->flags & (REGION_WRITABLE | REGION_SHARED | REGION_FILE | REGION_MAIN_STACK)) ==
           REGION_WRITABLE;
}
