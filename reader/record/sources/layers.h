// The sources beside the heap, each with a ledger of its own.
#pragma once

#include "reader/record/sources/ledger.h"
#include "reader/record/sources/pools.h"
#include "reader/trace/writer/origins.h"
#include "share/protocol/sources.h"

struct layer {
    enum source id; // in the trace
    char name[SOURCE_NAME_SIZE];
    struct ledger ledger;
    struct pools pools;
    uint64_t own_total;
};

// Starts zeroed.
struct layers {
    struct layer *by_id[MAX_SOURCES];
    // A pool's number on the wire holds for one image only.
    struct layer *by_number[MAX_SOURCES];
    uint64_t sample_interval; // of those that are not the kernel's
    uint64_t written; // a bit for each that the trace has a definition of
};

void layers_deinit(struct layers *layers);

// One that is built in, or has been named. NULL for any other number, and for the heap's.
struct layer *layers_find(struct layers *layers, uint64_t number);

// False if that is no pool's number, or there are too many names.
bool layers_name(struct layers *layers, uint64_t number, const char *name);

// After an exec.
void layers_release_all(struct layers *layers, struct release release);

void layers_put_definitions(struct layers *layers, buffer *out);
void layers_end_chunk(struct layers *layers, buffer *out, uint64_t next_start_us);

// `pool` may be 0.
void layer_allocate(struct layer *layer, uint32_t origin, uint64_t address, uint64_t size, uint64_t pool,
                    uint64_t now_us);
// Returns the pool that the block was in, or 0.
uint64_t layer_free(struct layer *layer, uint64_t address, struct release release);
void layer_reset(struct layer *layer, uint64_t pool, uint64_t now_us);
