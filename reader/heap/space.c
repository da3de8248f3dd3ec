#include "reader/heap/space.h"

#include "share/linux/pagemap.h"

#include <errno.h>

enum { CACHE_LINE = SMALLEST_PAGE, CACHE_LINES = 64, PAGEMAP_ENTRIES = 4096, FEW_ENTRIES = 16 };
enum { LEAD_WORDS = MACHINE_COMPARED_BYTES / WORD_SIZE };

struct space_caches {
    struct {
        uint64_t address; // + 1, so that 0 is empty
        bool readable;
        uint8_t bytes[CACHE_LINE];
    } lines[CACHE_LINES];
    int pagemap;
    uint64_t first_page, entry_count, entries[PAGEMAP_ENTRIES];
    struct piece piece;
    _Alignas(MACHINE_COMPARED_BYTES) uint64_t words[LEAD_WORDS + PIECE_WORDS];
};

void space_init(struct space *space)
{
    *space =
        (struct space){.page_size = (uint64_t)getpagesize(), .caches = must_calloc(1, sizeof *space->caches)};
    space->caches->pagemap = -1;
}

void space_deinit(struct space *space)
{

    vector_deinit(&space->notes);
    vector_deinit(&space->regions);
    vector_deinit(&space->threads);
    vector_deinit(&space->own);
    vector_deinit(&space->kernel_words);
    free(space->text);
    free(space->caches);
}

const struct region *space_region(const struct space *space, uint64_t address)
{
    return vector_range_at(&space->regions, address);
}

static uint64_t pagemap_entry(struct space *space, int pagemap, uint64_t address)
{
    struct space_caches *caches = space->caches;
    uint64_t page = address >> __builtin_ctzll(space->page_size);
    if (unlikely(caches->pagemap != pagemap || page - caches->first_page >= caches->entry_count)) {
        // The kernel walks the page tables for each entry, so a read at random asks for few.
        bool is_onward = page - caches->first_page < 2 * caches->entry_count;
        caches->entry_count = is_onward ? MINIMUM(4 * caches->entry_count, PAGEMAP_ENTRIES) : FEW_ENTRIES;
        caches->pagemap = pagemap;
        caches->first_page = page;
        ssize_t size =
            pread(pagemap, caches->entries, caches->entry_count * WORD_SIZE, (off_t)(page * WORD_SIZE));
        // A page for which the kernel gives no entry has to be read.
        for (size_t i = size > 0 ? (size_t)size / WORD_SIZE : 0; i < caches->entry_count; i++)
            caches->entries[i] = PAGEMAP_SWAPPED;
    }
    return caches->entries[page - caches->first_page];
}

// In a private file mapping, a page that still belongs to the file has never been written.
static bool is_touched(struct space *space, const struct region *region, uint64_t address)
{
    if (region->pagemap < 0)
        return true;
    uint64_t entry = pagemap_entry(space, region->pagemap, address);
    return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) &&
           (region->flags & REGION_SHARED || !(entry & PAGEMAP_FILE_OR_SHARED));
}

// Returns how many bytes were read; a short read is rounded down to pages. Single pages of a process may be
// unreadable (EIO), but an empty read means that the process is gone.
static size_t read_stored(struct space *space, const struct region *region, uint64_t address, void *bytes,
                          size_t size)
{
    ssize_t got = TEMP_FAILURE_RETRY(
        pread(region->fd, bytes, size, (off_t)(region->stored_at + (address - region->start))));
    if (got == 0 || (got < 0 && !(space->is_live && errno == EIO)))
        space->failure = got ? errno : ESRCH;
    return got > 0 ? ROUND_DOWN((size_t)got, MINIMUM(size, space->page_size)) : 0;
}

static bool read_line(struct space *space, uint64_t address, uint8_t *bytes)
{
    const struct region *region = space_region(space, address);
    memset(bytes, 0, CACHE_LINE);
    // Reading a device's memory may have side effects.
    if (!region || (region->flags & REGION_SHARED && region->flags & REGION_NO_POINTERS))
        return false;
    uint64_t offset = address - region->start;
    if (offset < region->stored_size)
        return (!(region->flags & REGION_FILE) && !is_touched(space, region, address)) ||
               read_stored(space, region, address, bytes, CACHE_LINE);
    int fd = region->flags & REGION_FILE && space->open_file ? space->open_file(space, region) : -1;
    return fd >= 0 && pread(fd, bytes, CACHE_LINE, (off_t)(region->file_offset + offset)) > 0;
}

bool space_read(struct space *space, uint64_t address, void *bytes, size_t size)
{
    bool readable = true;
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % CACHE_LINE, part = MINIMUM(size - done, CACHE_LINE - offset);
        uint64_t start = address + done - offset;
        __auto_type line = &space->caches->lines[start / CACHE_LINE % CACHE_LINES];
        if (line->address != start + 1) {
            line->address = start + 1;
            line->readable = read_line(space, start, line->bytes);
        }
        readable &= line->readable;
        memcpy((uint8_t *)bytes + done, line->bytes + offset, part);
        done += part;
    }
    return readable;
}

uint64_t space_word(struct space *space, uint64_t address)
{
    uint64_t word;
    space_read(space, address, &word, sizeof word);
    return word;
}

static bool read_for_source(void *space, uint64_t address, void *bytes, size_t size)
{
    return space_read(space, address, bytes, size);
}

struct byte_source space_bytes(struct space *space)
{
    return (struct byte_source){read_for_source, space};
}

// A core has holes where the pages were never touched, and so has what was saved of a running program.
static uint64_t skip_hole(const struct space *space, const struct region *region, uint64_t address)
{
    if (space->is_live && region->pagemap >= 0)
        return address;
    off_t at = (off_t)(region->stored_at + (address - region->start));
    off_t data = lseek(region->fd, at, SEEK_DATA);
    return data > at ? address + ROUND_DOWN((uint64_t)(data - at), space->page_size) : address;
}

static bool read_piece(struct space *space, const struct region *region, uint64_t from, uint64_t limit)
{
    struct space_caches *caches = space->caches;
    uint64_t *words = caches->words + LEAD_WORDS;
    uint64_t last = caches->words[LEAD_WORDS - 1 + (caches->piece.end - caches->piece.start) / WORD_SIZE];
    while (!space->failure && from < limit && (from = skip_hole(space, region, from)) < limit) {
        uint64_t end = from;
        while (end < limit && end - from < PIECE_SIZE && is_touched(space, region, end))
            end += space->page_size;
        size_t size = end > from ? read_stored(space, region, from, words, end - from) : 0;
        if (size) {
            words[-1] = from == caches->piece.end ? last : 0;
            caches->piece = (struct piece){from, from + size, words};
            return true;
        }
        // A kernel may refuse to read what the program has protected, whereas a guard has no content.
        if (end > from && !(region->flags & REGION_READABLE) && region->pagemap >= 0 &&
            pagemap_entry(space, region->pagemap, from) & PAGEMAP_PRESENT)
            space->skips_protected = true;
        from += space->page_size;
    }
    return false;
}

const struct piece *space_next_piece(struct space *space, uint64_t from, uint64_t limit)
{
    from = ROUND_DOWN(from, space->page_size);
    limit = ROUND_UP(MINIMUM(limit, SPACE_END), space->page_size);
    for (const struct region *region = vector_range_from(&space->regions, from);
         region && region <= vector_last(&space->regions) && region->start < limit; region++) {
        if (region->flags & REGION_NO_POINTERS ||
            !read_piece(space, region, MAXIMUM(from, region->start),
                        MINIMUM(limit, region->start + region->stored_size)))
            continue;
        const struct piece *piece = &space->caches->piece;
        if (space->on_progress)
            space->on_progress(space->progress_context, piece->end - piece->start);
        return piece;
    }
    return NULL;
}

uint64_t space_resident(struct space *space, struct range range)
{
    uint64_t bytes = 0;
    for (uint64_t at = range.start; at < range.end;) {
        const struct region *region = space_region(space, at);
        if (!region)
            break;
        for (uint64_t next; at < MINIMUM(range.end, region->end); at = next) {
            next = MINIMUM(ROUND_DOWN(at, space->page_size) + space->page_size, range.end);
            if (region->pagemap < 0 || pagemap_entry(space, region->pagemap, at) & PAGEMAP_PRESENT)
                bytes += next - at;
        }
    }
    return bytes;
}

bool space_check_reads(const struct space *space, struct error *error)
{
    if (space->failure == ESRCH)
        return fail(error, space->is_live
                               ? "it, or our copy of it, was killed meanwhile, perhaps for lack of memory"
                               : "it has shrunk meanwhile; wait until it is written");
    return !space->failure || fail(error, "reading it failed: %s", strerror(space->failure));
}
