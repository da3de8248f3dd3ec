#include "reader/trace/index_reader.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_FRAME_BYTES = 2 * MOST_LEAF_RECORD_BYTES, SEARCH_STEP = 256 << 10 };

struct search {
    const struct file_reader *file;
    ZSTD_DCtx *decompressor;
    struct leaf leaf;
};

// `bytes` are those of the file from `offset` on.
static bool take_leaf(struct search *search, const uint8_t *bytes, size_t available, uint64_t offset)
{
    uint8_t content[MOST_LEAF_RECORD_BYTES] = {0};
    struct leaf *leaf = &search->leaf;
    size_t size = ZSTD_findFrameCompressedSize(bytes, MINIMUM(available, MOST_FRAME_BYTES));
    if (!ZSTD_isError(size))
        size = ZSTD_decompressDCtx(search->decompressor, content, sizeof content, bytes, size);
    if (ZSTD_isError(size))
        return false;
    struct cursor record = cursor_over(content, size);
    uint64_t type = cursor_varint(&record);
    struct cursor payload = cursor_counted(&record);
    if (type != RECORD_LEAF || !leaf_read(leaf, &payload) || leaf->key != search->file->index_key)
        return false;
    leaf->definitions_place = offset - leaf->definitions_place;
    leaf->course_place = offset - leaf->course_place;
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        leaf->summaries[level].place = offset - leaf->summaries[level].place;
    return leaf->previous_offset < offset && leaf->end_offset < offset;
}

static size_t read_at(const struct search *search, uint8_t *bytes, size_t size, uint64_t offset)
{
    ssize_t count = TEMP_FAILURE_RETRY(pread(search->file->fd, bytes, size, (off_t)offset));
    return count > 0 ? (size_t)count : 0;
}

// A trace may end anywhere, so nothing at its end can point to the index.
static bool find_last_leaf(struct search *search)
{
    static const uint8_t magic[] = {0x28, 0xb5, 0x2f, 0xfd};
    struct stat status;
    AUTO_FREE uint8_t *bytes = must_reallocarray(NULL, SEARCH_STEP + MOST_FRAME_BYTES, 1);
    for (uint64_t start = fstat(search->file->fd, &status) == 0 ? (uint64_t)status.st_size : 0; start;) {
        size_t step = MINIMUM(start, SEARCH_STEP);
        size_t size = read_at(search, bytes, step + MOST_FRAME_BYTES, start -= step);
        if (size < step)
            return false;
        for (const uint8_t *at = bytes + step; (at = memrchr(bytes, *magic, (size_t)(at - bytes)));) {
            size_t available = (size_t)(bytes + size - at);
            if (available > sizeof magic && memcmp(at, magic, sizeof magic) == 0 &&
                take_leaf(search, at, available, start + (uint64_t)(at - bytes)))
                return true;
        }
    }
    return false;
}

static bool find_previous_leaf(struct search *search)
{
    uint8_t bytes[MOST_FRAME_BYTES];
    const struct leaf later = search->leaf, *leaf = &search->leaf;
    return take_leaf(search, bytes, read_at(search, bytes, sizeof bytes, later.previous_offset),
                     later.previous_offset) &&
           leaf->number + 1 == later.number && leaf->end_us <= later.end_us &&
           leaf->end_offset < later.end_offset;
}

leaf_list index_find(const struct file_reader *file)
{
    leaf_list leaves = {0};
    struct search search = {file, ZSTD_createDCtx()};
    bool is_sound = file->index_key && search.decompressor && find_last_leaf(&search);
    for (; is_sound; is_sound = find_previous_leaf(&search)) {
        vector_push(&leaves, search.leaf);
        if (search.leaf.number == 0)
            break;
    }
    if (!is_sound)
        vector_deinit(&leaves);
    for (size_t i = 0; i < leaves.count / 2; i++) {
        struct leaf later = leaves.items[i];
        leaves.items[i] = leaves.items[leaves.count - 1 - i];
        leaves.items[leaves.count - 1 - i] = later;
    }
    ZSTD_freeDCtx(search.decompressor);
    return leaves;
}

bool index_read_part(struct file_reader *file, uint64_t offset, enum record_type type, struct cursor *payload)
{
    uint64_t found;
    file_reader_seek(file, offset);
    return file_reader_next(file, &found, payload) && found == type;
}
