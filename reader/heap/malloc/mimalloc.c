#include "reader/heap/malloc/mimalloc.h"

#include "share/util/text.h"

enum { SLICE_SIZE = 64 << 10, PAGE_HEADER_WORDS = 16, WORD = sizeof(uint64_t) };

static bool is_loaded(const struct space *space)
{
    vector_for_each(region, &space->regions) {
        if (text_starts_with(path_file_name(region->path), mimalloc_allocator.libraries[0]))
            return true;
    }
    return false;
}

// In version 3, a page starts with a header that has the size of its blocks and then the first one's address.
// A large block has a page to itself.
static void add_first_block_address(const struct piece *piece, range_list *words)
{
    for (size_t i = 1; i < PAGE_HEADER_WORDS; i++) {
        uint64_t size = piece->words[i - 1], offset = piece->words[i] - piece->start;
        if (size && size % WORD == 0 && size <= UINT32_MAX && offset > i * WORD && offset < SLICE_SIZE)
            ranges_add(words, piece->start + i * WORD, piece->start + (i + 1) * WORD);
    }
}

static void find_metadata(struct space *space, range_list *words)
{
    if (!is_loaded(space))
        return;
    vector_for_each(region, &space->regions) {
        uint64_t end = region_is_anonymous_data(region) ? region->start + region->stored_size : 0;
        const struct piece *piece;
        for (uint64_t at = ROUND_UP(region->start, SLICE_SIZE); at < end; at += SLICE_SIZE) {
            if ((piece = space_next_piece(space, at, at + space->page_size)) && piece->start == at)
                add_first_block_address(piece, words);
        }
    }
}

const struct allocator mimalloc_allocator = {"mimalloc", {"libmimalloc"}, .find_metadata = find_metadata};
