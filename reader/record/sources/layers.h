// The layers, which are the sources other than the heap. Each has a tracker of its own.
#pragma once

#include "reader/record/sources/pools.h"
#include "reader/record/sources/tracker.h"
#include "reader/trace/writer/buckets.h"
#include "share/protocol/sources.h"

struct layer {
    enum source id; // in the trace
    char name[SOURCE_NAME_SIZE];
    struct tracker tracker;
    struct pools pools;
    uint64_t own_total;
};

// Set the first field and zero the rest.
struct layers {
    struct tracker *heap;
    struct combined *combined; // the source "all"; NULL until there is a runtime or a pool
    struct layer *by_id[MAX_SOURCES];
    // The layers by the library's number for them. A pool's number is valid for one program image only.
    struct layer *by_number[MAX_SOURCES];
    uint64_t sample_interval; // applies to all layers but the kernel's
    uint64_t written; // a bit for each layer that is defined in the trace
};

void layers_deinit(struct layers *layers);

// Returns a layer that is built in or has been named. Returns NULL for any other number, including the
// heap's.
struct layer *layers_find(struct layers *layers, uint64_t number);

// Names a pool's layer. Returns false if the number is not a pool's, or if there are too many layers.
bool layers_name(struct layers *layers, uint64_t number, const char *name);

// Frees the blocks of all layers, after an exec.
void layers_free_all(struct layers *layers, struct free_info info);

void layers_put_definitions(struct layers *layers, buffer *out);

// `pool` may be 0.
void layer_allocate(struct layer *layer, uint32_t bucket, uint64_t address, uint64_t size, uint64_t pool,
                    uint64_t now_us);
// Returns the pool that the block was in, or 0.
uint64_t layer_free(struct layer *layer, uint64_t address, struct free_info info);
void layer_reset(struct layer *layer, uint64_t pool, uint64_t now_us);
