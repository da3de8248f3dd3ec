// An address space to examine, of a frozen process or in a core: its regions, threads and bytes. Nothing in
// it is trusted. Pages that a process never touched are not read, so that they stay untouched.
#pragma once

#include "machine.h"
#include "share/elf/image.h"
#include "share/protocol/frozen.h"
#include "share/util/error.h"
#include "share/util/ranges.h"

enum { WORD_SIZE = sizeof(uint64_t), PIECE_SIZE = 256 << 10, PIECE_WORDS = PIECE_SIZE / WORD_SIZE };

// The page sizes that a space may have.
enum { SMALLEST_PAGE = 4 << 10, LARGEST_PAGE = 64 << 10 };

// Every address of a program is below this, so adding a smaller size to an address cannot overflow.
#define SPACE_END ((uint64_t)1 << 56)

struct region {
    uint64_t start, end, file_offset;
    unsigned flags; // enum region_flag
    const char *path; // never NULL
    // The region's first `stored_size` bytes are at the offset `stored_at` in `fd`.
    int fd;
    uint64_t stored_at, stored_size;
    int pagemap; // tells which pages are worth reading; -1 where all are
};

// A piece is a run of whole pages that has been read. Its words are aligned for vector instructions. The word
// before them is the last of the previous piece if that ended here, and else 0.
struct piece {
    uint64_t start, end;
    uint64_t *words;
};

struct space {
    VECTOR(struct region) regions; // by address, in whole pages, none overlapping
    VECTOR(struct thread_registers) threads;
    uint64_t page_size; // this machine's, or the one that a core names
    range_list own; // the tracking library's memory
    VECTOR(uint64_t) kernel_words;
    char *text; // holds the paths
    bool is_live, knows_files;
    bool is_running; // the program went on while it was read, so no two pages need agree
    bool lacks_roots; // pointers may lie in what is missing, so no block can be called lost
    bool skips_protected; // a page that the program has written to, and then protected, could not be read
    int failure; // an errno, once reading has failed for good
    VECTOR(struct error) notes; // what the user must know before trusting the result

    // Opens the file for content that a core omits. Returns a descriptor that the callee keeps owning, or -1.
    int (*open_file)(struct space *space, const struct region *region);
    // Is called after each piece that is read.
    void (*on_progress)(void *context, uint64_t bytes);
    void *progress_context;

    struct space_caches *caches;
};

void space_init(struct space *space);
void space_deinit(struct space *space);

// Adds a note, given a printf format and its arguments.
#define space_note(space, ...) \
    do { \
        vector_push(&(space)->notes, (struct error){""}); \
        error_set(vector_last(&(space)->notes), __VA_ARGS__); \
    } while (0)

// Returns the region that contains the address, or NULL.
const struct region *space_region(const struct space *space, uint64_t address);

// Reads a few bytes through a cache. Unreadable bytes become zeros, and make the result false.
bool space_read(struct space *space, uint64_t address, void *bytes, size_t size);
uint64_t space_word(struct space *space, uint64_t address);

// Offers space_read() to code that knows nothing of spaces.
struct byte_source space_bytes(struct space *space);

// Reads the next pages between `from` and `limit` in which the program may have stored something. Returns
// NULL if there are none. The piece is valid until the next call.
const struct piece *space_next_piece(struct space *space, uint64_t from, uint64_t limit);

// Returns how many bytes of the range are resident. The space must be live.
uint64_t space_resident(struct space *space, struct range range);

// Returns false if a read has failed, in which case no result can be trusted.
bool space_check_reads(const struct space *space, struct error *error);

static inline bool region_is_private_anonymous(const struct region *region)
{
    return !(region->flags & (REGION_SHARED | REGION_FILE | REGION_MAIN_STACK));
}

static inline bool region_is_anonymous_data(const struct region *region)
{
    return region_is_private_anonymous(region) && region->flags & REGION_WRITABLE;
}
