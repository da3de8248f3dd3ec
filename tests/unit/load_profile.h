// Loads one trace, with no filter.
#pragma once

#include "reader/analysis/load/load.h"

static inline bool load_profile(struct profile *profile, struct query *query, int fd)
{
    static struct trace_file file;
    struct error error;
    file = (struct trace_file){"trace", fd};
    query->files.items = &file;
    query->files.count = 1;
    return profile_init(profile, query, &error);
}
