// Adds the rows of chunks, summaries and late frees to the costs of their allocating stacks.
#pragma once

#include "reader/analysis/load/chunk_iterator.h"

// One counted row. Times are on the clock of --from.
struct observation {
    uint32_t owner; // an index into the profile's `allocating`
    uint64_t allocated_us; // the end of a chunk in the time step that allocated the row's blocks
    uint64_t start_us, end_us; // the bounds of a chunk in the time step that the row belongs to
    const struct costs *change; // its peak cost is not set
    const struct trace_facts *trace;
    uint64_t ended_bytes; // those that went with one of a folded trace's processes
};

// Receives each row that a window counts, for reports that need costs by time.
struct observer {
    void (*observe)(void *context, const struct observation *observation);
    void *context;
};

// A batch is a run of chunks whose rows are stored together: a single chunk, or a span with its summary.
struct batch {
    uint64_t first_chunk, length;
    bool has_peak; // its rows give each bucket's live bytes at a peak within it
};

// A row of the current batch's allocations, which its frees refer to.
struct owned_row {
    uint32_t owner;
    uint8_t size_class;
    bool is_realloc;
    uint32_t bucket;
    uint64_t change;
};

// The bytes that a row has freed of its own batch's blocks, and of those from before the window.
struct row_frees {
    uint64_t young, uncounted;
};

// The ways in which a chunk's rows show that more was held within it than at its end.
enum spike {
    SPIKE_AT_PEAK, // the whole source reached its highest total so far
    SPIKE_OF_BLOCK, // its largest block was held, together with all that outlasted the chunk
};

// Set the first four fields and zero the rest.
struct accumulator {
    struct profile *profile;
    const struct observer *observer; // if set, it gets the rows instead of the profile
    bool is_base, wants_releases;

    bool notes_lifetimes; // it sums one trace, and not the base
    bool has_known_end; // so its last samples are the last of MAX_SAMPLES
    uint64_t step_end_us; // the caller sets it for each chunk
    size_t sample; // the current one of the stacks' `changes`
    uint64_t first_chunks[MAX_SAMPLES]; // of each sample so far

    uint64_t live_bytes, peak_bytes; // of the rows so far, less those of processes that have ended
    uint64_t work; // see the profile's `sampled_work`
    uint32_t peak_number;
    struct chunk_part rows;
    VECTOR(struct owned_row) allocs;
    // If a spike is looked for, these say what each row of the last batch has freed.
    bool finds_spikes, has_older_loans;
    VECTOR(struct row_frees) row_frees;
    struct id_map release_ids;
};

void accumulator_deinit(struct accumulator *accumulator);

// Says that the chunk with this index, which is about to be added, belongs to that sample.
void accumulator_begin_chunk(struct accumulator *accumulator, uint64_t chunk, size_t sample);

// Decodes the rows at `parts`, which stands after any metrics. Damage fails the cursor. The rows can be
// added only once.
void accumulator_read(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                      struct cursor *parts);
void accumulator_add_batch(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                           struct batch batch);

// Adds the late frees of the iterator's chunk. Returns the bytes of those that were allocated before the
// window.
uint64_t accumulator_add_late_frees(struct accumulator *accumulator, struct chunk_iterator *iterator);

// Records that the stacks' present live bytes are their costs at the peak.
void accumulator_note_peak(struct accumulator *accumulator);

// Returns how much more than at its end the last chunk's counted rows held at least, which may be negative.
// A row's share is never less than minus what it allocated and kept.
int64_t accumulator_spike(const struct accumulator *accumulator, const struct chunk_iterator *iterator,
                          enum spike spike);

// Returns the same for SPIKE_AT_PEAK from the totals of all rows, as the index has them. That is never more.
int64_t accumulator_total_spike(const struct accumulator *accumulator);

// Moves the peak costs from the last chunk's end to its spike.
void accumulator_add_spike(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                           enum spike spike);

// Takes what an ended process held out of the live bytes, and out of the stacks' curves if `changes_curves`.
// Its leaked bytes stay.
void accumulator_end_process(struct accumulator *accumulator, struct chunk_iterator *iterator,
                             bool changes_curves);

// Completes each stack's peak cost. Only accumulator_add_to_peak may follow.
void accumulator_finish(struct accumulator *accumulator);

// Corrects the peak costs for a batch that precedes the peak, but was added after it as part of a summary.
// Frees of blocks from before the chunk `late_frees_end` are left out.
void accumulator_add_to_peak(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                             struct batch batch, uint64_t late_frees_end);
