// How memattach drives the tracking library: the one structure that the library exports, and the
// messages by which a program that was started, exec'd or forked joins a recording.
#pragma once

#include "machine.h"
#include "share/protocol/pools.h"
#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stdint.h>

// A library stays loaded for the program's life. Raise this number with any change to this file or
// to wire.h: a newer memattach then loads its own library beside the old one.
#define LIBRARY_SYMBOL_NAME "memattach_library_7"

// One hook per signature. Each takes the unhooked function as an extra argument: the fifth, or the
// sixth for HOOK_EXECVEAT.
enum hook_kind {
    HOOK_MALLOC, // (size, ...)
    HOOK_CALLOC,
    HOOK_MEMALIGN, // (alignment, size)
    HOOK_POSIX_MEMALIGN,
    HOOK_REALLOC, // (block, size, ...)
    HOOK_REALLOCARRAY,
    HOOK_RESIZE_IN_PLACE, // jemalloc's xallocx
    HOOK_STRDUP, // any function that returns a new string
    HOOK_FREE, // (block, ...)
    HOOK_NEW, // (size, ...), which may throw or run the new-handler
    // In place of those, under --sample.
    HOOK_SAMPLED_MALLOC,
    HOOK_SAMPLED_CALLOC,
    HOOK_SAMPLED_REALLOC,
    HOOK_SAMPLED_LIBC_MALLOC, // these three only behind a bypass (elf/thunk.h)
    HOOK_SAMPLED_LIBC_CALLOC,
    HOOK_SAMPLED_LIBC_REALLOC,
    HOOK_LOADER,
    HOOK_EXECVE,
    HOOK_EXECVEAT,
    HOOK_FEXECVE,
    // These take a struct call instead, and so fit any function.
    HOOK_MAPPING,
    FIRST_CALL_HOOK = HOOK_MAPPING,
    HOOK_RUNTIME,
    HOOK_POOL,
    HOOK_EXIT,
    HOOK_PRCTL,
    HOOK_SYSCALL,
    HOOK_MLOCKALL,
    HOOK_DUP,
    // Not hooks, but what calls one with all registers kept.
    HOOK_GUARD_WITH_RESULT,
    HOOK_GUARD_WITHOUT_RESULT,
    HOOK_GUARD_ANY,
    // Nor these, which a thunk needs to tell by itself that a call is no sample.
    HOOK_DATA_THREADS, // the address of the thread table
    HOOK_DATA_FILTER, // the address of the heap's filter
    HOOK_KIND_COUNT,
};

enum { SAMPLE_BUCKETS = 1 << 16 };

// A block's byte in a filter. Neighbouring blocks share a cache line. Thunks compute this too.
static inline uint64_t sample_bucket_of(uint64_t address)
{
    return (address >> 4 ^ address >> 20) % SAMPLE_BUCKETS;
}

// The thread table has a state for each bucket, which starts with its thread's key and then the bytes left
// until that thread's next sample. Thunks compute the key and the bucket too.
enum { THREAD_BUCKET_BITS = 10, THREAD_BUCKET_SHIFT = 34, THREAD_STATE_BITS = 8 };
enum { THREAD_KEY_FACTOR = -0x61c88647, THREAD_COUNTDOWN_AT = 8 };

// Unique, and unlike the thread pointer no address that a scan for lost blocks could follow.
static inline uint64_t thread_key_of(uint64_t thread_pointer)
{
    return thread_pointer * (uint64_t)THREAD_KEY_FACTOR;
}

// Fibonacci hashing of the page number, since stacks lie whole pages apart.
static inline uint64_t thread_bucket_of(uint64_t key)
{
    return (key >> THREAD_BUCKET_SHIFT) % (1 << THREAD_BUCKET_BITS);
}

// Allocators are looked for under these. jemalloc takes any prefix: another is found by its mallocx.
#define ALLOCATOR_PREFIXES "", "je_", "_rjem_", "mi_", "tc_"

enum { THUNK_SIZE = 160, PLAN_MAX_PATCHES = 256, PLAN_MAX_PAGES = 20 };

// A jump over the start of a function, to a thunk that calls the hook and holds the moved code.
struct patch {
    uint64_t site, thunk;
    uint8_t original[MACHINE_JUMP_SIZE], jump[MACHINE_JUMP_SIZE];
    // Where in the thunk the instruction at site + i now is; 0 where none starts.
    uint8_t moved_to[MACHINE_JUMP_SIZE];
    uint8_t wanted; // a thunk outlives its recording, since a thread may still be in it
    uint8_t code[THUNK_SIZE];
};

struct patch_plan {
    uint32_t page_count, patch_count;
    uint64_t pages[PLAN_MAX_PAGES];
    struct patch patches[PLAN_MAX_PATCHES];
};

// Where a program asks to be recorded, as "UID:NAME:SECRET": an abstract unix socket, the user who
// must own it, and what shows memattach that the program descends from one that it records.
#define JOIN_VARIABLE "MEMATTACH_JOIN"
enum { JOIN_ADDRESS_SIZE = 64, LIBRARY_PATH_SIZE = 1024 };

struct session_settings {
    uint64_t id; // never 0
    uint64_t loader_debug; // the loader's r_debug
    uint64_t sample_interval, sample_seed; // the first is 0 where every block is recorded
    uint32_t clock;
    uint32_t lowest_fd; // where to move our descriptor, out of the program's way
    uint32_t crowded_fd_limit; // as in wire_header
    uint8_t fd_above_limit; // the soft limit may be raised for a moment, to put our descriptor above it
    uint8_t omits_limit_calls; // a seccomp filter may forbid those made TO_SPARE_LIMITS
    uint8_t frees_itself; // once the recording is over, since nobody will call release
    uint8_t follow_exec, follow_forks, free_stacks, find_leaks, no_jit;
    uint32_t track, runtimes; // a bit for each source, and for each runtime_kind
    struct pool_settings pools;
    char join_address[JOIN_ADDRESS_SIZE]; // empty where the program cannot or must not ask
    char library_path[LIBRARY_PATH_SIZE];
};

// Under -p, memattach fills this in and calls prepare, writes the jumps, and calls begin and
// start_runtimes.
struct attach_request {
    struct session_settings settings;
    char pipe_path[64]; // empty where the program can reach no named pipe
    uint64_t pipe_inode;
    uint64_t borrowed_stack; // where the borrowed thread's own stack ends, with its saved registers
    // Set by prepare, for memattach to open through /proc.
    int32_t memory_fd, pipe_fd;
    // Set by prepare, unless 0: a huge page that begin will touch first, which takes milliseconds. If
    // memattach writes a zero byte there before, that time is its own.
    uint64_t untouched_page;
    // Written with the jumps, before begin: those of the other threads, up to the first 0.
    uint64_t stack_pointers[1024];
};

struct library_interface {
    uint64_t hooks[HOOK_KIND_COUNT];
    // Functions of no arguments that return 0 or a negative errno.
    uint64_t prepare;
    // Scans the modules and opens the gate. It is called with the lock of dlopen, and takes none itself.
    uint64_t begin;
    // Follows begin, without that lock. It may call malloc.
    uint64_t start_runtimes;
    // Frees the session, or returns -EBUSY while a thread is inside a hook. Only once the gate is shut and
    // every running thread has been interrupted since, which is the memory barrier that the hooks lack.
    uint64_t release;
    uint64_t gate; // the address of the open session's id; writing 0 there idles every hook
    uint64_t session_id, wire_header; // 0 once released
    uint32_t mapped_page_count;
    // Set by memattach when it has removed the jumps and could not call release. A seccomp filter may then
    // come unseen, so the library makes no system call until prepare or release clears this.
    uint32_t is_unhooked;
    struct attach_request request;
    struct patch_plan plan;
};

enum join_kind { JOIN_START, JOIN_FORK, JOIN_ASK_EXEC, JOIN_ASK_HOOKS, JOIN_ASK_SCAN };

struct join_request {
    uint32_t kind;
    int32_t directory; // JOIN_ASK_EXEC: may `path`, below this descriptor, take the library?
    uint64_t interface, hooks[HOOK_KIND_COUNT];
    uint64_t subject; // JOIN_ASK_HOOKS: an address in a module just loaded; JOIN_ASK_SCAN: the thread's id
    char address[JOIN_ADDRESS_SIZE];
    char path[LIBRARY_PATH_SIZE];
};

// JOIN_ASK_EXEC is answered by one byte. JOIN_ASK_HOOKS is followed by the present plan, and gets the
// next. JOIN_START gets the first plan; then it and JOIN_FORK get the session_settings with the shared
// memory and the pipe. The library reports an int32_t on these three (0 or a negative errno) and
// waits for memattach to hang up. A refusal is a hang-up alone, and so is the answer to JOIN_ASK_SCAN.
