// Looks at a process's children from outside, to notice those that no hook has seen: Go, for one, forks and
// calls exec with system call instructions of its own. A child is noticed if it is there at a look, or else
// if the kernel has added its page faults to its parent's while no other child has ended. So the count is a
// lower bound.
#pragma once

#include "share/linux/proc.h"
#include "share/util/id_map.h"

// A zeroed structure is ready for a new process.
struct child_count {
    thread_list children; // at the last look, in order
    thread_list unknown; // those of them that are not recorded and have not asked to be
    uint32_t ended_unknown;
    long reaped_faults;
    uint64_t activity;
    bool may_get_orphans;
};

// What is known of the children otherwise.
struct child_facts {
    const struct id_map *known; // the pids that have been recorded, or have asked to be
    uint64_t activity; // changes with each child that the library or memattach hears of
    size_t other_recordings;
    bool has_idle_children; // see COUNT_IDLE_CHILDREN
};

// For a process that has been running: what its children have done so far is not missed.
void child_count_begin(struct child_count *count, pid_t pid);

// A look has two steps, between which the facts are gathered.
struct child_look {
    thread_list children;
    long reaped_faults;
};

struct child_look child_count_look(pid_t pid);
// Takes over the look's list. Returns how many unknown children there have been.
uint32_t child_count_update(struct child_count *count, struct child_look look, struct child_facts facts);
void child_count_deinit(struct child_count *count);

// Between vfork and exec, a child runs in its parent's memory.
bool child_has_parents_memory(pid_t child);
