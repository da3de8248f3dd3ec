// Defines in a new trace what its rows need of the old traces' definitions, and each thing once.
#pragma once

#include "reader/trace/rewrite/definitions.h"
#include "reader/trace/writer/buckets.h"

#define OTHER_STACKS_NAME "[other stacks]"

struct renumbering {
    bool is_fold; // the old traces are of different processes
    struct id_map module_ids, frame_ids, stack_ids, thread_ids, thread_names;
    VECTOR(bool) frame_has_symbols;
    struct buckets buckets;
    uint64_t source_names[MAX_SOURCES]; // hashes; 0 for an unused id
    uint32_t other_stacks; // STACK_EMPTY until it is needed
    VECTOR(uint32_t) path;

    // These hold the definitions that are not yet written.
    buffer records;
    struct table_writer frames, stacks, symbols;
    struct string_pool symbol_texts;
};

void renumbering_init(struct renumbering *ids, bool is_fold);
void renumbering_deinit(struct renumbering *ids);

// These take an old id and return the new one, which they define if need be.
uint32_t renumber_source(struct renumbering *ids, const struct definitions *old, uint32_t source);
uint32_t renumber_frame(struct renumbering *ids, struct definitions *old, uint32_t frame);
uint32_t renumber_stack(struct renumbering *ids, struct definitions *old, uint32_t stack);
// `source` is the new id of the bucket's source.
uint32_t renumber_bucket(struct renumbering *ids, struct definitions *old, struct old_bucket *bucket,
                         uint32_t source);
// Returns the bucket that stands for this one when its stack is left out.
uint32_t renumber_as_other(struct renumbering *ids, const struct old_bucket *bucket, uint32_t source);

bool renumbering_has_stack(struct renumbering *ids, struct definitions *old, uint32_t stack);

// Passes on the symbols and threads' names that have just come. It is not for a fold.
void renumbering_take_names(struct renumbering *ids, struct definitions *old);

// Appends the records that define what is new.
void renumbering_flush(struct renumbering *ids, buffer *out);

// This compares with definitions_weight().
static inline uint64_t renumbering_weight(const struct renumbering *ids)
{
    return FRAME_WEIGHT * ids->frame_ids.count + ids->stack_ids.count + ids->buckets.count;
}
