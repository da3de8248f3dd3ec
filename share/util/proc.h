// What /proc says of a process: its threads, status fields and mappings.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// `name` is below /proc/ID/. An id may be any thread's.
int proc_open(pid_t id, const char *name, int flags);
char *proc_read(pid_t id, const char *name, size_t *size);
// The thread's own, where /proc/ID/ would sum up its process or lacks the file.
char *proc_read_thread(pid_t tid, const char *name);

// What follows "Name:" in the text of a status file, or "".
const char *proc_status_field(const char *status, const char *name);
// The last number on that line: for NSpid, the id as the process itself sees it. -1 if absent.
long proc_status_number(const char *status, const char *name);
// For a line that is in kB. 0 if absent.
uint64_t proc_status_bytes(const char *status, const char *name);
// For a line that is a set of signals.
bool proc_status_has_signal(const char *status, const char *name, int number);

// A field of a thread's stat file, counted from 1 as in proc(5), from the fourth on. 0 if absent.
long proc_stat_number(pid_t tid, int field);

// Makes it the first to be killed when memory runs out.
void proc_offer_to_oom_killer(pid_t id);

typedef VECTOR(pid_t) thread_list;
void proc_list_threads(pid_t pid, thread_list *threads);

// False for a thread that is exiting or gone.
bool proc_has_address_space(pid_t id);

// A thread that still has the address space, or 0. Once the main thread has exited, /proc/PID shows
// no memory, files or root, though the process lives.
pid_t proc_live_thread(pid_t pid);

struct mapping {
    uint64_t start, end, offset, inode;
    bool readable, writable, executable, shared;
    const char *path;
};

// False for a line of maps or smaps that names no mapping. The path lies in `line`.
bool mapping_parse(struct mapping *mapping, char *line);

static inline bool mapping_is_reserved(const struct mapping *mapping)
{
    return !mapping->readable && !mapping->writable && !mapping->executable;
}

// O_PATH descriptors, or -1. The second takes CAP_SYS_ADMIN, and also finds a deleted file.
int proc_locate_fd(pid_t id, int fd);
int proc_locate_mapped_file(pid_t id, const struct mapping *mapping);

// For a mapping's path: the tracking library, or the memory that it shares with the reader.
bool path_is_ours(const char *path);

struct memory_map {
    VECTOR(struct mapping) mappings;
    char *text;
};

bool memory_map_init(struct memory_map *map, pid_t id);
void memory_map_deinit(struct memory_map *map);
const struct mapping *memory_map_find(const struct memory_map *map, uint64_t address);
