// Parses the options that only memattach watch has.
#pragma once

#include "share/util/error.h"
#include "share/util/memory.h"

#include <stdint.h>

typedef VECTOR(const char *) word_list;

struct watch_options {
    word_list names, units, cgroups; // as the user wrote them
    uint64_t keep_bytes;
    uint64_t snapshot_bytes; // at most one of these two is not 0
    double snapshot_percent;
    char listen_host[256]; // empty without --listen
    uint16_t listen_port;
    int exact; // a flag that getopt_long sets
};

enum {
    OPTION_NAME = 512,
    OPTION_UNIT,
    OPTION_CGROUP,
    OPTION_KEEP,
    OPTION_LISTEN,
    OPTION_SNAPSHOT_AT,
};

extern const char watch_help[];

void watch_options_init(struct watch_options *options);

// `option` is one of the above.
bool watch_options_take(struct watch_options *options, int option, const char *value, struct error *error);

static inline size_t watch_options_selector_count(const struct watch_options *options)
{
    return options->names.count + options->units.count + options->cgroups.count;
}
