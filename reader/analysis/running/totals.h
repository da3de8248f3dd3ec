// The totals of a service's running processes, by stack and by site, and how far they have grown. The work
// for an update depends on what has been appended to their traces, and not on the age of the folder.
//
// Growth is how far a sum over all processes has risen above its earlier high. So swinging, and the warm-up
// of a worker that replaces another, are no growth. A restart lowers the highs by what the old processes
// held, so that a leak goes on counting in the new ones. What the first update finds is no growth.
#pragma once

#include "reader/analysis/history.h"
#include "reader/analysis/running/followed_trace.h"
#include "reader/analysis/running/stack_table.h"
#include "share/protocol/folder_files.h"

struct level {
    uint64_t bytes, high, growth;
};

struct running_site {
    char *name;
    uint64_t key; // a hash of the name
    struct level level;
    uint64_t restarted_bytes; // what the processes of the last restart held when they ended
};

// The allocations count from the first update on, and stay when their process ends.
struct running_stack {
    uint32_t stack, site;
    struct stack_sums sums;
    struct stack_sums unlisted; // for the caller: allocations that it has shown among the other stacks
};

struct running_process {
    struct folder_name name;
    struct followed_trace *trace;
    struct stack_ids ids;
    uint64_t lost_events; // as far as they are in the totals
    bool has_ended;
    bool is_restarting, is_counted; // it ran when a restart began; its end has been weighed as a restart
};

struct running_totals {
    int folder;
    bool has_listed;
    struct id_map serials; // of the recordings that have been dealt with and are still in the folder
    VECTOR(struct running_process) processes;

    struct stack_table table;
    VECTOR(struct running_stack) stacks;
    VECTOR(uint32_t) stack_indexes; // by the table's id: 1 + the index in `stacks`, or 0
    VECTOR(struct running_site) sites;
    // When many stacks hold nothing, the least of those are summed here. That begins a new generation, in
    // which the indexes differ.
    struct stack_sums dropped;
    uint64_t generation, next_dropping_us;

    uint64_t growth; // of all sites
    struct level rss;
    struct rss_sample breakdown;
    uint64_t restarts[RESTART_CAUSES], last_restart_us, lost_events, sample_interval;
};

void running_totals_init(struct running_totals *totals, int folder);
void running_totals_deinit(struct running_totals *totals);

// Returns false if the folder cannot be listed. The processes that are known still count.
bool running_totals_update(struct running_totals *totals);

struct stack_sums running_totals_sum(const struct running_totals *totals);
