// Writes the records of one or more traces to a new one, merging their chunks as the caller says. Every sum
// survives, and so does the peak with its stacks.
#pragma once

#include "reader/trace/chunk_reader.h"
#include "reader/trace/rewrite/renumbering.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/sums.h"

// The live blocks of one source, new bucket and new chunk.
struct held_blocks {
    uint32_t source, bucket, chunk;
    uint64_t count, bytes;
};

// An old trace, as far as it has been read.
struct old_trace {
    struct definitions definitions;
    uint64_t offset_us; // its start on the new trace's clock
    uint64_t end_us; // of its latest chunk, on its own clock
    uint8_t sources[MAX_SOURCES]; // their new ids
    VECTOR(uint32_t) new_chunks; // where each of its chunks went
    uint64_t metrics[METRIC_KINDS];
    // Only a fold keeps these.
    VECTOR(struct held_blocks) held;
    struct id_map held_indexes;
};

void old_trace_init(struct old_trace *old);
void old_trace_deinit(struct old_trace *old);

struct rewriter {
    struct file_writer *file;
    buffer records; // not yet written
    struct renumbering ids;
    // Once the definitions weigh this much, further stacks count as "[other stacks]". In a live trace, one
    // that comes to hold much memory still gets its own, up to twice this weight.
    uint64_t most_weight;
    bool is_live; // it is given each chunk as the recording makes it
    VECTOR(uint64_t) chunk_ends;

    // These make up the next chunk.
    uint64_t end_us;
    struct sums *sums[MAX_SOURCES];
    uint64_t metrics[METRIC_KINDS], written_metrics[METRIC_KINDS];

    struct chunk_part part;
    VECTOR(uint32_t) rows; // of the sums, for each row of the part
};

// The file's records are written on the caller's thread.
void rewriter_init(struct rewriter *rewriter, struct file_writer *file, bool is_fold);
void rewriter_deinit(struct rewriter *rewriter);

// Call this after definitions have been added to `old`, and before its next chunk.
void rewriter_take_definitions(struct rewriter *rewriter, struct old_trace *old);

// Returns the new bucket for what an old one allocates from now on.
uint32_t rewriter_bucket(struct rewriter *rewriter, struct old_trace *old, struct old_bucket *bucket);

// Adds a chunk to the next new one. The chunks of all old traces must come in order of time. Damage fails the
// cursor.
void rewriter_add_chunk(struct rewriter *rewriter, struct old_trace *old, struct cursor *chunk);
// In a fold, this follows a trace's last chunk.
void rewriter_end_process(struct rewriter *rewriter, struct old_trace *old);
void rewriter_end_chunk(struct rewriter *rewriter);

// Writes the records so far as one frame.
void rewriter_flush(struct rewriter *rewriter);
