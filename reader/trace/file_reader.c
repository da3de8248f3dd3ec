#include "reader/trace/file_reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

enum { FIRST_READ_SIZE = 4 << 10, INPUT_SIZE = 256 << 10, OUTPUT_STEP = 256 << 10 };

static ZSTD_DCtx *spare_decompressors[2];
static bool reuses_decompressors;

void decompressors_start_reusing(void)
{
    reuses_decompressors = true;
}

ZSTD_DCtx *decompressor_take(void)
{
    for (size_t i = 0; i < LENGTH(spare_decompressors); i++) {
        ZSTD_DCtx *spare = __atomic_exchange_n(&spare_decompressors[i], NULL, __ATOMIC_ACQ_REL);
        if (spare)
            return spare;
    }
    return ZSTD_createDCtx();
}

void decompressor_give_back(ZSTD_DCtx *decompressor)
{
    if (decompressor)
        ZSTD_DCtx_reset(decompressor, ZSTD_reset_session_only);
    for (size_t i = 0; i < LENGTH(spare_decompressors) && decompressor && reuses_decompressors; i++)
        decompressor = __atomic_exchange_n(&spare_decompressors[i], decompressor, __ATOMIC_ACQ_REL);
    ZSTD_freeDCtx(decompressor);
}

ssize_t file_reader_pread(const struct file_reader *reader, void *bytes, size_t size, uint64_t offset)
{
    if (!reader->mapping.at)
        return TEMP_FAILURE_RETRY(pread(reader->fd, bytes, size, (off_t)offset));
    offset = MINIMUM(offset, cursor_left(&reader->mapping));
    size = MINIMUM(size, cursor_left(&reader->mapping) - offset);
    memcpy(bytes, reader->mapping.at + offset, size);
    return (ssize_t)size;
}

uint64_t file_reader_size(const struct file_reader *reader)
{
    struct stat status;
    return fstat(reader->fd, &status) == 0 ? (uint64_t)status.st_size : cursor_left(&reader->mapping);
}

static bool refill(struct file_reader *reader)
{
    ssize_t size = file_reader_pread(reader, (void *)reader->input.src, reader->read_size, reader->offset);
    // The first reads are short, because a part of the index may be small.
    reader->read_size = MINIMUM(4 * reader->read_size, INPUT_SIZE);
    reader->read_error = size < 0 ? errno : 0;
    reader->input.size = size > 0 ? (size_t)size : 0;
    reader->input.pos = 0;
    return size > 0;
}

static bool prepare_decompressor(struct file_reader *reader)
{
    if (!reader->input.src)
        reader->input.src = must_reallocarray(NULL, INPUT_SIZE, 1);
    if (!reader->decompressor)
        reader->decompressor = decompressor_take();
    if (!reader->decompressor) {
        reader->read_error = ENOMEM;
        reader->state = FILE_DAMAGED;
    }
    return reader->decompressor != NULL;
}

static bool read_frame(struct file_reader *reader)
{
    if (!prepare_decompressor(reader))
        return false;
    buffer *frame = &reader->frame;
    bool has_room = true;
    frame->count = 0;
    reader->frame_offset = reader->offset;
    for (size_t wanted = 1; wanted;) {
        // When its output is full, zstd may have more to give even though the input is used up.
        if (has_room && reader->input.pos == reader->input.size && !refill(reader)) {
            if (reader->read_error || reader->offset != reader->frame_offset)
                reader->state = reader->read_error ? FILE_DAMAGED : FILE_CUT;
            return false;
        }
        vector_reserve(frame, frame->count + OUTPUT_STEP);
        ZSTD_outBuffer output = {frame->items, frame->capacity, frame->count};
        size_t before = reader->input.pos;
        wanted = ZSTD_decompressStream(reader->decompressor, &output, &reader->input);
        reader->offset += reader->input.pos - before;
        frame->count = output.pos;
        has_room = output.pos < output.size;
        if (ZSTD_isError(wanted) || frame->count > TRACE_MAX_FRAME_SIZE) {
            reader->state = FILE_DAMAGED;
            return false;
        }
    }
    reader->records = cursor_over(frame->items, frame->count);
    return true;
}

bool file_reader_next(struct file_reader *reader, uint64_t *type, struct cursor *payload)
{
    while (reader->state == FILE_SOUND && !cursor_left(&reader->records)) {
        if (!read_frame(reader))
            return false;
    }
    *type = cursor_varint(&reader->records);
    *payload = cursor_counted(&reader->records);
    if (reader->records.failed && reader->state == FILE_SOUND)
        reader->state = FILE_DAMAGED;
    return reader->state == FILE_SOUND;
}

void file_reader_seek(struct file_reader *reader, uint64_t offset)
{
    if (reader->decompressor)
        ZSTD_DCtx_reset(reader->decompressor, ZSTD_reset_session_only);
    reader->offset = offset;
    reader->input.pos = reader->input.size = 0;
    reader->read_size = FIRST_READ_SIZE;
    reader->records = (struct cursor){0};
    reader->state = FILE_SOUND;
}

void file_reader_shrink(struct file_reader *reader, struct cursor *payload)
{
    if (!reader->decompressor)
        return;
    buffer rest = {0};
    size_t payload_size = payload ? cursor_left(payload) : 0,
           records_size = payload ? cursor_left(&reader->records) : 0;
    if (payload) {
        vector_reserve(&rest, payload_size + records_size + 1);
        put_bytes(&rest, payload->at, payload_size + records_size);
        *payload = cursor_over(rest.items, payload_size);
    }
    file_reader_deinit(reader);
    reader->decompressor = NULL;
    reader->input = (ZSTD_inBuffer){0};
    reader->read_size = FIRST_READ_SIZE;
    reader->frame = rest;
    reader->records = payload ? cursor_over(rest.items + payload_size, records_size) : (struct cursor){0};
}

void file_reader_resume(struct file_reader *reader)
{
    if (reader->state == FILE_CUT)
        file_reader_seek(reader, reader->frame_offset);
}

bool file_reader_init(struct file_reader *reader, int fd, struct error *error)
{
    return file_reader_init_mapped(reader, fd, (struct cursor){0}, error);
}

bool file_reader_init_mapped(struct file_reader *reader, int fd, struct cursor mapping, struct error *error)
{
    *reader = (struct file_reader){fd, mapping, .read_size = FIRST_READ_SIZE};
    uint64_t type = 0;
    struct cursor header = {0};
    bool has_record = file_reader_next(reader, &type, &header);
    struct cursor magic = cursor_counted(&header);
    reader->version = cursor_varint(&header);
    reader->index_key = cursor_left(&header) ? cursor_varint(&header) : 0;
    if (reader->read_error)
        return fail(error, "%s; give a trace file that memattach wrote", strerror(reader->read_error));
    if (!has_record && reader->offset == 0 && reader->state == FILE_SOUND)
        return fail(error, "it is empty; record a trace with memattach, or copy it again");
    if (reader->state == FILE_CUT)
        return fail(error, "it ends before its header does; copy it again");
    if (!has_record || type != RECORD_HEADER || header.failed || cursor_left(&magic) != strlen(TRACE_MAGIC) ||
        memcmp(magic.at, TRACE_MAGIC, strlen(TRACE_MAGIC)) != 0)
        return fail(error, "it is not a memattach trace; give the .zst file that memattach wrote, as it is");
    return reader->version <= TRACE_VERSION ||
           fail(error,
                "it has format version %" PRIu64
                ", and this memreport reads up to %d; install a newer memattach",
                reader->version, TRACE_VERSION);
}

void file_reader_deinit(struct file_reader *reader)
{
    decompressor_give_back(reader->decompressor);
    free((void *)reader->input.src);
    vector_deinit(&reader->frame);
}
