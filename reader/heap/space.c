#include "reader/heap/space.h"

#include "share/util/pagemap.h"
#include "share/util/search.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

enum { PAGE = MACHINE_PAGE_SIZE, CACHED_PAGES = 64, PAGEMAP_ENTRIES = 4096 };

struct space_caches {
    struct {
        uint64_t address; // + 1, so that 0 is empty
        bool readable;
        uint8_t bytes[PAGE];
    } pages[CACHED_PAGES];
    int pagemap;
    uint64_t first_page, entries[PAGEMAP_ENTRIES];
    struct piece piece;
    uint64_t words[PIECE_WORDS];
};

void space_init(struct space *space)
{
    *space = (struct space){.caches = must_calloc(1, sizeof *space->caches)};
    space->caches->pagemap = -1;
}

void space_deinit(struct space *space)
{
    vector_for_each(note, &space->notes)
        free(*note);
    vector_deinit(&space->notes);
    vector_deinit(&space->regions);
    vector_deinit(&space->threads);
    vector_deinit(&space->own);
    vector_deinit(&space->kernel_words);
    free(space->text);
    free(space->caches);
}

void space_note(struct space *space, const char *format, ...)
{
    struct error note;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note.text, sizeof note.text, format, arguments);
    va_end(arguments);
    vector_push(&space->notes, must_strdup(note.text));
}

const struct region *space_region_from(const struct space *space, uint64_t address)
{
    size_t index = vector_count_up_to(&space->regions, end, address);
    return index < space->regions.count ? &space->regions.items[index] : NULL;
}

const struct region *space_region(const struct space *space, uint64_t address)
{
    const struct region *region = space_region_from(space, address);
    return region && region->start <= address ? region : NULL;
}

static uint64_t pagemap_entry(struct space *space, int pagemap, uint64_t address)
{
    struct space_caches *caches = space->caches;
    uint64_t page = address / PAGE;
    if (unlikely(caches->pagemap != pagemap || page - caches->first_page >= PAGEMAP_ENTRIES)) {
        caches->pagemap = pagemap;
        caches->first_page = page;
        ssize_t size = pread(pagemap, caches->entries, sizeof caches->entries, (off_t)(page * WORD_SIZE));
        // What the kernel does not tell of has to be read.
        for (size_t i = size > 0 ? (size_t)size / WORD_SIZE : 0; i < PAGEMAP_ENTRIES; i++)
            caches->entries[i] = PAGEMAP_SWAPPED;
    }
    return caches->entries[page - caches->first_page];
}

// In a private mapping of a file, a page that is still the file's has not been written.
static bool is_touched(struct space *space, const struct region *region, uint64_t address)
{
    if (region->pagemap < 0)
        return true;
    uint64_t entry = pagemap_entry(space, region->pagemap, address);
    return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) &&
           (region->flags & REGION_SHARED || !(entry & PAGEMAP_FILE_OR_SHARED));
}

// How many bytes were read, in whole pages. A process has single pages that cannot be read, but
// gives nothing at all only once it is gone.
static size_t read_stored(struct space *space, const struct region *region, uint64_t address, void *bytes,
                          size_t size)
{
    ssize_t got = TEMP_FAILURE_RETRY(
        pread(region->fd, bytes, size, (off_t)(region->stored_at + (address - region->start))));
    if (got == 0 || (got < 0 && !(space->is_live && errno == EIO)))
        space->failure = got ? errno : ESRCH;
    return got > 0 ? ROUND_DOWN((size_t)got, PAGE) : 0;
}

static bool read_page(struct space *space, uint64_t address, uint8_t *bytes)
{
    const struct region *region = space_region(space, address);
    memset(bytes, 0, PAGE);
    // Reading a device's memory may have effects.
    if (!region || (region->flags & REGION_SHARED && region->flags & REGION_NO_POINTERS))
        return false;
    uint64_t offset = address - region->start;
    if (offset < region->stored_size)
        return (!(region->flags & REGION_FILE) && !is_touched(space, region, address)) ||
               read_stored(space, region, address, bytes, PAGE);
    int fd = region->flags & REGION_FILE && space->open_file ? space->open_file(space, region) : -1;
    return fd >= 0 && pread(fd, bytes, PAGE, (off_t)(region->file_offset + offset)) > 0;
}

bool space_read(struct space *space, uint64_t address, void *bytes, size_t size)
{
    bool readable = true;
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % PAGE, part = MINIMUM(size - done, PAGE - offset);
        uint64_t start = address + done - offset;
        __auto_type page = &space->caches->pages[start / PAGE % CACHED_PAGES];
        if (page->address != start + 1) {
            page->address = start + 1;
            page->readable = read_page(space, start, page->bytes);
        }
        readable &= page->readable;
        memcpy((uint8_t *)bytes + done, page->bytes + offset, part);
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

// A core has holes where the pages were never touched.
static uint64_t skip_hole(const struct space *space, const struct region *region, uint64_t address)
{
    if (space->is_live)
        return address;
    off_t at = (off_t)(region->stored_at + (address - region->start));
    off_t data = lseek(region->fd, at, SEEK_DATA);
    return data > at ? address + ROUND_DOWN((uint64_t)(data - at), PAGE) : address;
}

static bool read_piece(struct space *space, const struct region *region, uint64_t from, uint64_t limit)
{
    struct space_caches *caches = space->caches;
    while (!space->failure && from < limit && (from = skip_hole(space, region, from)) < limit) {
        uint64_t end = from;
        while (end < limit && end - from < PIECE_SIZE && is_touched(space, region, end))
            end += PAGE;
        size_t size = end > from ? read_stored(space, region, from, caches->words, end - from) : 0;
        if (size) {
            caches->piece = (struct piece){from, from + size, caches->words};
            return true;
        }
        from += PAGE;
    }
    return false;
}

const struct piece *space_next_piece(struct space *space, uint64_t from, uint64_t limit)
{
    from = ROUND_DOWN(from, PAGE);
    limit = ROUND_UP(MINIMUM(limit, SPACE_END), PAGE);
    for (const struct region *region = space_region_from(space, from);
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

uint64_t space_resident(struct space *space, struct span span)
{
    uint64_t bytes = 0;
    for (uint64_t at = span.start; at < span.end;) {
        const struct region *region = space_region(space, at);
        if (!region)
            break;
        for (uint64_t next; at < MINIMUM(span.end, region->end); at = next) {
            next = MINIMUM(ROUND_DOWN(at, PAGE) + PAGE, span.end);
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
