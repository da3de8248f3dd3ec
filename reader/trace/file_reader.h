// Reads a trace's records in order. It passes on a zstd frame's records only if the frame is whole and its
// checksum is right.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"
#include "share/util/error.h"

#include <sys/types.h>
#include <zstd.h>

enum file_state {
    FILE_SOUND,
    FILE_CUT, // the file ends within a frame, as a copy taken during a write may
    FILE_DAMAGED,
};

struct file_reader {
    int fd;
    struct cursor mapping; // the whole file, if `fd` is -1
    ZSTD_DCtx *decompressor;
    ZSTD_inBuffer input;
    buffer frame;
    struct cursor records;
    uint64_t offset, frame_offset; // the file offsets of the unread input and of the current frame
    enum file_state state;
    int read_error;
    uint64_t version, index_key; // the key is 0 in a trace that can have no index
    size_t read_size;
};

// Reads the header from the start of a seekable file. The error does not name the file. Call
// file_reader_deinit() even after a failure.
bool file_reader_init(struct file_reader *reader, int fd, struct error *error);
// Does the same for a file that may be in memory instead. Then `fd` is -1.
bool file_reader_init_mapped(struct file_reader *reader, int fd, struct cursor mapping, struct error *error);
void file_reader_deinit(struct file_reader *reader);

// A decompressor is slow to make, above all in a virtual machine, and a merge needs one for each chunk. After
// this, a few are kept for reuse. A recording's reader does without, to stay small.
void decompressors_start_reusing(void);
// The first returns NULL if memory runs out, and the second takes that too.
ZSTD_DCtx *decompressor_take(void);
void decompressor_give_back(ZSTD_DCtx *decompressor);

// These work like pread and fstat. The size is 0 after an error.
ssize_t file_reader_pread(const struct file_reader *reader, void *bytes, size_t size, uint64_t offset);
uint64_t file_reader_size(const struct file_reader *reader);

// Returns false at the end of the file or at damage. `payload` is valid until the next call.
bool file_reader_next(struct file_reader *reader, uint64_t *type, struct cursor *payload);

// Continues with the frame at `offset`, and forgets any earlier damage.
void file_reader_seek(struct file_reader *reader, uint64_t offset);

// Frees the decompressor, and all of the frame that lies before `payload`, which is moved. `payload` is the
// rest of the last record, or NULL if no more of the frame is needed. Reading can go on, at some cost.
void file_reader_shrink(struct file_reader *reader, struct cursor *payload);

// Goes back to the start of a frame that was cut off, in case the file has grown since.
void file_reader_resume(struct file_reader *reader);
