// The pprof format: a gzipped protocol buffer with the four sample types of a Go heap profile. A base's
// samples are negative, as pprof's own -diff_base makes them.
//
// Alloy matches the samples of two scrapes by their addresses alone. So each frame, even a script's, has an
// address of its own, which is the same in every process and every file.
//
// The encoding takes two short functions on top of the trace's varints. protobuf-c would need a code
// generator or 1,100 generated lines, and took 1.7 times the instructions to encode the samples.
#pragma once

#include "reader/report/report.h"

// Pyroscope refuses a profile with more than 16,000 samples or 4 MiB.
enum { PPROF_MOST_SAMPLES = 10000 };

enum pprof_value {
    PPROF_ALLOC_OBJECTS,
    PPROF_ALLOC_SPACE,
    PPROF_INUSE_OBJECTS,
    PPROF_INUSE_SPACE,
    PPROF_VALUES
};

#define PPROF_OTHER_STACKS ID_NONE

struct pprof_sample {
    uint32_t stack; // or PPROF_OTHER_STACKS
    uint64_t values[PPROF_VALUES]; // may be negative
};

typedef VECTOR(struct pprof_sample) pprof_samples;

struct pprof_header {
    const struct profile *definitions;
    uint64_t wall_us; // when the bytes were in use
    uint64_t duration_us; // 0 for running totals, since Parca takes any other profile for a difference
    uint64_t sample_interval; // 0 if every block was recorded
    enum pprof_value shown;
};

void report_pprof(const struct report *report);

// Leaves out the empty samples.
void pprof_write(FILE *out, const struct pprof_header *header, const pprof_samples *samples);

// Returns a flag for each sample, which the caller frees. It is set for the `most` that have the largest
// share of any one type.
bool *pprof_choose(const pprof_samples *samples, size_t most);

// Sums all but the chosen samples into one, so that the totals stay true.
void pprof_fold(pprof_samples *samples, size_t most);

static inline bool pprof_sample_is_empty(const struct pprof_sample *sample)
{
    return !(sample->values[0] | sample->values[1] | sample->values[2] | sample->values[3]);
}
