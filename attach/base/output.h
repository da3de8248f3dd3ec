// The trace file. It gets its name only once recording starts, so a refusal leaves nothing behind
// and an earlier trace where it was.
#pragma once

#include "share/util/error.h"

#include <sys/types.h>

struct output {
    char *path;
    int fd;
    bool is_named;
};

// Expands %e, %p and %% in `pattern`. `needs_pid` adds the pid to a name without %p.
char *output_name(const char *pattern, const char *program, pid_t pid, bool needs_pid);

// Takes over `path`, also when it fails.
bool output_init(struct output *output, char *path, struct error *error);
void output_deinit(struct output *output);

bool output_publish(struct output *output, struct error *error);
