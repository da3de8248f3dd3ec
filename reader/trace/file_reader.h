// Reads a trace's records in order. A frame is handed on only whole and with its checksum right.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"
#include "share/util/error.h"

#include <zstd.h>

enum file_state {
    FILE_SOUND,
    FILE_CUT, // it ends within a frame, as a copy taken during a write may
    FILE_DAMAGED,
};

struct file_reader {
    int fd;
    ZSTD_DCtx *decompressor;
    ZSTD_inBuffer input;
    buffer frame;
    struct cursor records;
    uint64_t offset, frame_offset; // in the file: of the unread input, and of the current frame
    enum file_state state;
    int read_error;
    uint64_t version, index_key; // the key is 0 in a trace that can have no index
    size_t read_size;
};

// Reads the header, from the start of a seekable file. The error does not name the file. deinit must follow
// either way.
bool file_reader_init(struct file_reader *reader, int fd, struct error *error);
void file_reader_deinit(struct file_reader *reader);

// False at the end of what is sound. `payload` lasts until the next call.
bool file_reader_next(struct file_reader *reader, uint64_t *type, struct cursor *payload);

// Goes on with the frame at `offset`, whatever came before.
void file_reader_seek(struct file_reader *reader, uint64_t offset);

// For a file that may have grown: goes back to the start of a frame that was cut off.
void file_reader_resume(struct file_reader *reader);
