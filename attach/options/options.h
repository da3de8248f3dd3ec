// Parses memattach's command line.
#pragma once

#include "attach/options/pool_spec.h"
#include "attach/options/watch_options.h"
#include "share/linux/proc.h"
#include "share/protocol/sources.h"

enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };

struct options {
    thread_list pids; // empty under run
    char **command; // NULL under -p
    const char *output;
    uint64_t duration_us; // 0 for no limit
    uint64_t sample_interval; // 0 if every block is recorded
    uint32_t track, runtimes; // a bit for each source, and for each runtime_kind
    struct pool_specs pools;
    bool is_watch; // `output` is then a folder
    struct watch_options watch;
    bool names_runtimes, follow_forks;
    bool holders, find_leaks, scan_paused; // the first is set whenever the recording ends with a scan
    int free_stacks, force, live, no_jit; // flags that getopt_long sets
};

// --help and --version end the process.
bool options_init(struct options *options, int count, char **arguments, struct error *error);

// The next two functions also serve the command line of memattach snapshot.

bool options_parse_pid(const char *word, pid_t *pid, struct error *error);
// Takes -o, -h or -V, and reports any other option as an error.
bool options_take_common(int option, char **arguments, const char *help_text, const char **output,
                         struct error *error);

static inline bool options_record_many(const struct options *options)
{
    return options->is_watch || options->follow_forks || options->pids.count > 1;
}

// A watch follows forks where it can, and attaches to the other children.
static inline bool options_must_follow_forks(const struct options *options)
{
    return options->follow_forks && !options->is_watch;
}

// Returns false if the kernel reports everything that is tracked, so that nothing is put into the program.
static inline bool options_need_library(const struct options *options)
{
    return options->track != TRACK_FAULTS || options->runtimes || options->pools.settings.count;
}
