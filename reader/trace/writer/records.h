// Encodes the records that stand outside the index. Each function appends one whole record to `out`.
// The records that are only a table are written with put_table_record().
#pragma once

#include "reader/trace/writer/sums.h"
#include "share/elf/build_id.h"

struct image_record {
    uint64_t time_us, wall_us;
    uint32_t pid;
    bool attached;
    const char *command; // words that each end with a NUL
    size_t command_size;
    uint64_t sample_interval;
    uint32_t beginning; // an enum beginning
};

void put_header_record(buffer *out, unsigned version, uint64_t index_key);
void put_image_record(buffer *out, const struct image_record *image);
void put_source_record(buffer *out, enum source id, const char *name);
void put_module_record(buffer *out, const char *path, const struct build_id *build_id);
void put_thread_record(buffer *out, uint32_t id, uint64_t tid, const char *name);
void put_end_record(buffer *out, uint32_t reason, uint32_t detail);
void put_gap_record(buffer *out, const struct trace_gap *gap);
void put_missed_record(buffer *out, uint32_t kind, uint32_t count);

// `type` is RECORD_MARK or RECORD_NOTE.
void put_annotation_record(buffer *out, enum record_type type, uint64_t time_us, const char *text);

// `type` is RECORD_SYMBOLS or RECORD_SNAPSHOT_GROUPS. The table's rows refer to `texts`, counting from 1. The
// table is emptied.
void put_texts_record(buffer *out, enum record_type type, const char *const *texts, size_t text_count,
                      struct table_writer *table);

// Empties `metrics`, and starts the next chunk in each of `sums`, which is NULL for an unused source.
void put_chunk_record(buffer *out, uint64_t end_us, struct table_writer *metrics,
                      struct sums *const sums[MAX_SOURCES]);
