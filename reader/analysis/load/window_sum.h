// Sums the chunks in a window of time into a profile, and finds the peak. Reports, the HTML page and the live
// view all get their figures from here.
#pragma once

#include "reader/analysis/load/accumulator.h"
#include "reader/analysis/load/series.h"

// One of the traces being summed. A summary is added at the end of its read step, so until then the stacks'
// costs lag behind the total.
struct merged_trace {
    struct chunk_iterator iterator;
    uint64_t pending_bytes; // counted in the index's chunk totals, but not yet in any stack
    // If the stacks lagged at the peak, these give the read step and the first chunk after the peak.
    // Otherwise `peak_end` is 0.
    struct read_step peak_read_step;
    uint64_t peak_end, peak_late_frees_end;
    uint32_t peak_number; // those are out of date if a peak has come since the trace's end
    bool peak_is_spike; // the peak lies within that last chunk, although it is not exact
};

// Its fields refer to one another, so it must not be moved.
struct window_sum {
    struct profile *profile;
    struct window window;
    struct series series;
    struct accumulator accumulator;
    VECTOR(struct merged_trace) traces;
    // A service may have had thousands of processes, so each is read only once its time has come.
    VECTOR(struct merged_trace *) waiting; // the earliest is last
    VECTOR(struct merged_trace *) running; // a heap, with the earliest chunk first
    bool peak_is_exact, is_about_peak;
    uint64_t pending_bytes, highest_bytes;
};

// Sums either the base traces or the others, merged in order of time. If there is an observer, it gets the
// rows and the profile does not.
void window_sum_traces(struct profile *profile, bool is_base, struct progress *progress,
                       const struct observer *observer);

// Starts a sum with no known end, of a trace that is still growing. It counts the blocks of the input's
// chunks from `first_chunk` on. `from_us` is as for --from, and `rss` is the latest reading before that
// chunk.
void window_sum_init_open(struct window_sum *sum, struct profile *profile, struct input *input,
                          uint64_t first_chunk, uint64_t from_us, uint64_t rss);

// Adds the input's counted source from the chunk that the input has just taken in, which began at `start_us`.
// `chunk` stands after its end time. Returns false if the chunk is damaged.
bool window_sum_add_chunk(struct window_sum *sum, struct cursor chunk, uint64_t start_us);

void window_sum_deinit(struct window_sum *sum);

static inline uint64_t window_sum_live_bytes(const struct window_sum *sum)
{
    return sum->accumulator.live_bytes + sum->pending_bytes;
}
