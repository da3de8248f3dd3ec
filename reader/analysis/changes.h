// A stack's curve of live bytes, stored as the change between each sample time and the one before. Most
// stacks change at only a few samples, so only those take memory.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

// A block is brief if it is freed within BRIEF_SAMPLES of its allocation. Such blocks are a curve's noise.
enum { MAX_SAMPLES = 64, BRIEF_SAMPLES = MAX_SAMPLES / 8 };

// A program may free everything as it ends, so blocks that go in this many last samples count as survivors.
enum { SHUTDOWN_SAMPLES = MAX_SAMPLES / 16 };

// The other two are parts of `bytes`: the blocks that are brief, and all that are freed in a later sample.
struct change {
    uint64_t bytes, brief_bytes, freed_bytes;
};

// A NULL pointer to this stands for all zeros. It is one block for free().
struct changes {
    uint64_t samples; // has a bit for each item
    uint64_t spanned; // has a bit for each sample throughout which a block was held that is freed later
    uint32_t count, capacity;
    struct change items[];
};

// Runs with `sample` and `change` for each item, in order of time.
#define changes_for_each(sample, change, changes) \
    for (uint64_t rest_ = (changes) ? (changes)->samples : 0, index_ = 0, (sample); \
         rest_ && ((sample) = (uint64_t)__builtin_ctzll(rest_), true); rest_ &= rest_ - 1, index_++) \
        for (const struct change *(change) = &(changes)->items[index_]; (change); (change) = NULL)

void changes_add_at(struct changes **changes, size_t sample, struct change change);

// Notes the lifetime of blocks that were allocated in one sample and freed in a later one. Their bytes are
// added separately.
void changes_note_lifetime(struct changes **changes, size_t allocated, size_t freed, uint64_t bytes,
                           bool may_be_shutdown);

void changes_add(struct changes **sum, const struct changes *part);

// Moves each change to `new_samples[sample]`, which must not fall as `sample` rises. Returns false if the
// curve is then flat.
bool changes_move(struct changes *changes, const uint8_t *new_samples);

static inline size_t changes_last_sample(const struct changes *changes)
{
    return 63 - (size_t)__builtin_clzll(changes->samples);
}
