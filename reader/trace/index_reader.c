#include "reader/trace/index_reader.h"

#include <string.h>

enum { MOST_FRAME_BYTES = 2 * MOST_SEGMENT_RECORD_BYTES, SEARCH_STEP = 256 << 10 };

struct search {
    const struct file_reader *file;
    ZSTD_DCtx *decompressor;
    struct index_segment segment;
};

// Tries to decode a segment's record from `bytes`, which are the file's content from `offset` on.
static bool take_segment(struct search *search, const uint8_t *bytes, size_t available, uint64_t offset)
{
    uint8_t content[MOST_SEGMENT_RECORD_BYTES] = {0};
    struct index_segment *segment = &search->segment;
    size_t size = ZSTD_findFrameCompressedSize(bytes, MINIMUM(available, MOST_FRAME_BYTES));
    if (!ZSTD_isError(size))
        size = ZSTD_decompressDCtx(search->decompressor, content, sizeof content, bytes, size);
    if (ZSTD_isError(size))
        return false;
    struct cursor record = cursor_over(content, size);
    uint64_t type = cursor_varint(&record);
    struct cursor payload = cursor_counted(&record);
    if (type != RECORD_SEGMENT || !segment_read(segment, &payload) || segment->key != search->file->index_key)
        return false;
    segment->definitions_place = offset - segment->definitions_place;
    segment->series_place = offset - segment->series_place;
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        segment->summaries[level].place = offset - segment->summaries[level].place;
    return segment->previous_offset < offset && segment->end_offset < offset;
}

static size_t read_at(const struct search *search, uint8_t *bytes, size_t size, uint64_t offset)
{
    ssize_t count = file_reader_pread(search->file, bytes, size, offset);
    return count > 0 ? (size_t)count : 0;
}

// A trace may be cut off anywhere, so it has no trailer that points to the index. The search goes back from
// its end.
static bool find_last_segment(struct search *search)
{
    static const uint8_t magic[] = {0x28, 0xb5, 0x2f, 0xfd};
    AUTO_FREE uint8_t *bytes = must_reallocarray(NULL, SEARCH_STEP + MOST_FRAME_BYTES, 1);
    for (uint64_t start = file_reader_size(search->file); start;) {
        size_t step = MINIMUM(start, SEARCH_STEP);
        size_t size = read_at(search, bytes, step + MOST_FRAME_BYTES, start -= step);
        if (size < step)
            return false;
        for (const uint8_t *at = bytes + step; (at = memrchr(bytes, *magic, (size_t)(at - bytes)));) {
            size_t available = (size_t)(bytes + size - at);
            if (available > sizeof magic && memcmp(at, magic, sizeof magic) == 0 &&
                take_segment(search, at, available, start + (uint64_t)(at - bytes)))
                return true;
        }
    }
    return false;
}

static bool find_previous_segment(struct search *search)
{
    uint8_t bytes[MOST_FRAME_BYTES];
    const struct index_segment later = search->segment, *segment = &search->segment;
    return take_segment(search, bytes, read_at(search, bytes, sizeof bytes, later.previous_offset),
                        later.previous_offset) &&
           segment->number + 1 == later.number && segment->end_us <= later.end_us &&
           segment->end_offset < later.end_offset;
}

segment_list index_find(const struct file_reader *file)
{
    segment_list segments = {0};
    struct search search = {file, decompressor_take()};
    bool is_sound = file->index_key && search.decompressor && find_last_segment(&search);
    for (; is_sound; is_sound = find_previous_segment(&search)) {
        vector_push(&segments, search.segment);
        if (search.segment.number == 0)
            break;
    }
    if (!is_sound)
        vector_deinit(&segments);
    for (size_t i = 0; i < segments.count / 2; i++) {
        struct index_segment later = segments.items[i];
        segments.items[i] = segments.items[segments.count - 1 - i];
        segments.items[segments.count - 1 - i] = later;
    }
    decompressor_give_back(search.decompressor);
    return segments;
}

bool index_read_part(struct file_reader *file, uint64_t offset, enum record_type type, struct cursor *payload)
{
    uint64_t found;
    file_reader_seek(file, offset);
    return file_reader_next(file, &found, payload) && found == type;
}
