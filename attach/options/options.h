// memattach's command line.
#pragma once

#include "attach/options/pool_spec.h"
#include "share/protocol/sources.h"
#include "share/util/proc.h"

enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };

struct options {
    thread_list pids; // empty under run
    char **command; // NULL under -p
    const char *output;
    uint64_t duration_us; // 0 for no limit
    uint64_t sample_interval; // 0 where every block is recorded
    uint32_t track, runtimes; // a bit for each source, and for each runtime_kind
    struct pool_specs pools;
    bool names_runtimes, follow_forks, free_stacks, force, find_leaks, scan_paused, live, no_jit;
};

// --help and --version end the process.
bool options_init(struct options *options, int count, char **arguments, struct error *error);
void options_deinit(struct options *options);

static inline bool options_record_many(const struct options *options)
{
    return options->follow_forks || options->pids.count > 1;
}

// False where the kernel tells all that is wanted, so that nothing is put into the program.
static inline bool options_need_library(const struct options *options)
{
    return options->track != TRACK_FAULTS || options->runtimes || options->pools.settings.count;
}
