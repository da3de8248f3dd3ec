// Keeps a table of the machine's processes, which says which of them belong to the service.
//
// /proc is listed only after a new pid has been given out. A process may join the service later, by an exec,
// a new name or a move to another cgroup. It mostly does so when it is young, so the older it is, the less
// often it is examined.
#pragma once

#include "attach/watch/selection.h"

enum { PROCESS_NAME_SIZE = 32 };

struct process {
    pid_t pid, parent;
    char name[PROCESS_NAME_SIZE];
    ino_t listed_as; // its inode in /proc, which changes if the pid passes to another process
    long start_ticks;
    uint64_t start_us; // on the monotonic clock; 0 if it is older than that
    uint64_t next_look_us;
    bool has_execed;
    bool is_in_tree; // -p names it, or a process that it descends from
    bool is_in_unit, has_name;
    bool is_ours; // it descends from this watch
    bool is_inherited; // it was our child before we became the watch by an exec, and so is not ours
    bool is_no_program; // a kernel thread, or the still copy that a snapshot makes
    bool has_selected_parent;

    // The caller keeps the rest.
    bool is_recorded;
    bool is_kept; // it has been recorded, and stays selected whatever it is called now
    bool said_refusal;
    unsigned failures;
    uint64_t next_try_us;
    ino_t refused_program;
};

struct processes {
    struct selection selection;
    VECTOR(struct process) list; // in order of pid
    int load_average; // that file, which ends with the latest pid
    long latest_pid;
    uint64_t next_scan_us, next_listing_us;
};

// Call this before any helper is started. Call processes_deinit even after a failure.
bool processes_init(struct processes *processes, const struct options *options, struct error *error);
void processes_deinit(struct processes *processes);

// Call this often. Returns false if it was too early for another scan. Scans are more frequent while
// `is_waiting` says that a process is expected.
bool processes_scan(struct processes *processes, bool is_waiting);

// A pointer into the table lasts until the next call of processes_scan or processes_get.
struct process *processes_find(const struct processes *processes, pid_t pid);
// Adds the process if need be, and brings its entry up to date. Returns NULL if it has ended.
struct process *processes_get(struct processes *processes, pid_t pid);

// Returns true if the process belongs to the service whatever its name.
bool processes_contain(const struct processes *processes, const struct process *process);
bool processes_select(const struct processes *processes, const struct process *process);

// Returns false for a process that must be left alone at present, although it is selected: one of another
// memattach, or one that is yet to become the service's program.
bool process_is_attachable(const struct process *process);

static inline uint64_t process_age_us(const struct process *process, uint64_t now)
{
    return now - MINIMUM(process->start_us, now);
}
