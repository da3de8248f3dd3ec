// Reads a process's threads, status fields and mappings from /proc.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// `name` is a path below /proc/ID/, where the id may be that of any thread.
int proc_open(pid_t id, const char *name, int flags);
char *proc_read(pid_t id, const char *name, size_t *size);
// Reads a thread's own file, for cases where /proc/ID/ sums up the whole process or lacks the file.
char *proc_read_thread(pid_t tid, const char *name);

// Returns what follows "Name:" in the text of a status file, or "".
const char *proc_status_field(const char *status, const char *name);
// Returns the last number on that line, or -1. For NSpid, that is the id that the process itself sees.
long proc_status_number(const char *status, const char *name);
// Returns the bytes on a line that is given in kB, or 0.
uint64_t proc_status_bytes(const char *status, const char *name);
// Tests a line that holds a set of signals.
bool proc_status_has_signal(const char *status, const char *name, int number);

// Returns a field of a thread's stat file, or 0. Fields count from 1 as in proc(5), and must be 4 or higher.
long proc_stat_number(pid_t tid, int field);

// Makes the process the first to be killed when memory runs out.
void proc_offer_to_oom_killer(pid_t id);

typedef VECTOR(pid_t) thread_list;
void proc_list_threads(pid_t pid, thread_list *threads);
// Replaces the list with the children of all the threads of the process.
void proc_list_children(pid_t pid, thread_list *children);

// Returns false for a thread that is exiting or gone.
bool proc_has_address_space(pid_t id);

// Returns a thread that still has the address space, or 0. Once the main thread has exited, /proc/PID shows
// no memory, files or root, even though the process lives on.
pid_t proc_live_thread(pid_t pid);

// Returns the process that took the flock on this file, which may have ended since, or 0.
pid_t proc_lock_owner(int fd);

struct mapping {
    uint64_t start, end, offset, inode;
    bool readable, writable, executable, shared;
    const char *path;
};

// Returns false for a line of maps or smaps that describes no mapping. The path points into `line`.
bool mapping_parse(struct mapping *mapping, char *line);

static inline bool mapping_is_reserved(const struct mapping *mapping)
{
    return !mapping->readable && !mapping->writable && !mapping->executable;
}

// These return an O_PATH descriptor, or -1. The second needs CAP_SYS_ADMIN, and also finds a deleted file.
int proc_locate_fd(pid_t id, int fd);
int proc_locate_mapped_file(pid_t id, const struct mapping *mapping);

// Returns true if a mapping's path is the tracking library, or the memory that it shares with the reader.
bool path_is_ours(const char *path);

struct memory_map {
    VECTOR(struct mapping) mappings;
    char *text;
};

bool memory_map_init(struct memory_map *map, pid_t id);
void memory_map_deinit(struct memory_map *map);
const struct mapping *memory_map_find(const struct memory_map *map, uint64_t address);
