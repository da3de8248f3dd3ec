// The interface through which memattach controls the tracking library. It consists of the one structure that
// the library exports, and of the requests that a started, exec'd or forked program sends to memattach.
#pragma once

#include "share/elf/thunk.h"
#include "share/protocol/pools.h"
#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stdint.h>

// The library stays loaded for as long as the program runs. configure derives the version from the headers
// that describe the protocol, so a memattach with another protocol loads its own library beside the old one.
#define LIBRARY_SYMBOL_NAME "memattach_library_" PROTOCOL_VERSION

// There is one hook for each signature. It takes the original function as an extra argument, which is the
// fifth, or the sixth for HOOK_EXECVEAT.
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
    HOOK_MALLOCX, // jemalloc's mallocx and rallocx, whose flags may name an arena
    HOOK_RALLOCX,
    HOOK_MALLOC_AT, // mimalloc's (size, alignment, offset)
    // These replace the hooks above under --sample.
    HOOK_SAMPLED_MALLOC,
    HOOK_SAMPLED_CALLOC,
    HOOK_SAMPLED_REALLOC,
    HOOK_SAMPLED_MALLOCX,
    HOOK_SAMPLED_RALLOCX,
    HOOK_SAMPLED_LIBC_MALLOC, // this and the next two need a bypass (see share/elf/thunk.h)
    HOOK_SAMPLED_LIBC_CALLOC,
    HOOK_SAMPLED_LIBC_REALLOC,
    HOOK_LOADER,
    HOOK_EXECVE,
    HOOK_EXECVEAT,
    HOOK_FEXECVE,
    // These take a struct call, and so fit a function of any signature.
    HOOK_MAPPING,
    FIRST_CALL_HOOK = HOOK_MAPPING,
    HOOK_MPROTECT,
    HOOK_ALLOCATOR, // share/protocol/allocators.h describes this and the next two
    HOOK_MALLCTL,
    HOOK_HEAP_DESTROY,
    HOOK_RUNTIME,
    HOOK_POOL,
    HOOK_EXIT,
    HOOK_PRCTL,
    HOOK_SYSCALL,
    HOOK_MLOCKALL,
    HOOK_DUP,
    HOOK_THREAD_NAME,
    HOOK_UNWIND_DATA,
    HOOK_RAW_FORK,
    HOOK_CLONE,
    HOOK_UNSHARE,
    HOOK_SETNS,
    // These are guards, which save all registers and then call a hook.
    HOOK_GUARD_WITH_RESULT,
    HOOK_GUARD_WITHOUT_RESULT,
    HOOK_GUARD_ANY,
    // These are the tables with which a thunk decides by itself that a call is not sampled.
    HOOK_DATA_THREADS, // the address of the thread table
    HOOK_DATA_FILTER, // the address of the filter of sampled heap blocks
    HOOK_KIND_COUNT,
};

// memattach looks for allocation functions under these prefixes. jemalloc can be built with any other, and is
// then recognised by its mallocx.
#define ALLOCATOR_PREFIXES "", "je_", "_rjem_", "mi_", "tc_"

#define LOST_HOOK_NOTE "another library has overwritten a hook, so calls of that function may be missing"

// This variable tells a program where to ask for a session. Its value is "OWNER:NAME:SECRET:NUMBER". NAME is
// an abstract unix socket, and OWNER the user who must own it. In a user namespace where that user has no id,
// OWNER is instead "=" and a proof that memattach must send. SECRET shows memattach that the program descends
// from one that it records, and NUMBER says from which.
#define HANDSHAKE_VARIABLE "MEMATTACH_JOIN"
enum { HANDSHAKE_ADDRESS_SIZE = 80, HANDSHAKE_PROOF_SIZE = 17, LIBRARY_PATH_SIZE = 1024 };

struct session_settings {
    uint64_t id; // never 0
    uint64_t loader_debug; // the address of the loader's r_debug
    uint64_t sample_interval, sample_seed; // the interval is 0 if every block is recorded
    uint32_t clock;
    uint32_t lowest_fd; // the pipe's descriptor is moved this high, out of the program's way
    uint32_t crowded_fd_limit; // as in wire_header
    uint8_t fd_above_limit; // the soft limit may be raised briefly, to put the descriptor above it
    uint8_t omits_limit_calls; // a seccomp filter may forbid the system calls made TO_SPARE_LIMITS
    uint8_t omits_prctl; // or the one made TO_NAME_THREADS
    uint8_t wakes_reader; // without the pipe, the library wakes the reader by a futex
    uint8_t wants_huge_pages;
    uint8_t asks_only_for_hooks; // an exec or a change of namespaces must make no request
    uint8_t frees_itself; // the library frees the session, since nobody will call `release`
    uint8_t came_by_handshake, follow_forks, free_stacks, ends_with_scan, no_jit;
    uint32_t track, runtimes; // a bit for each source, and for each runtime_kind
    struct pool_settings pools;
    char handshake_address[HANDSHAKE_ADDRESS_SIZE]; // empty if the program cannot or must not send requests
};

// Under -p, memattach fills this in and calls `prepare`. It then writes the jumps, and calls `begin` and
// `start_runtimes`.
struct attach_request {
    struct session_settings settings;
    char pipe_path[64]; // empty if the program cannot reach a named pipe
    uint64_t pipe_inode;
    uint64_t borrowed_stack; // the end of the borrowed thread's own stack, with its saved registers
    // `prepare` sets these descriptors, which memattach opens through /proc.
    int32_t memory_fd, pipe_fd;
    // `prepare` sets this to 0, or to a huge page that `begin` will use. The first touch of such a page takes
    // milliseconds, so memattach writes a zero there beforehand to spare the program that wait.
    uint64_t untouched_page;
    // memattach stores the other threads' stack pointers here when it writes the jumps. A 0 ends the list.
    uint64_t stack_pointers[1024];
};

struct library_interface {
    uint64_t hooks[HOOK_KIND_COUNT];
    // The next four are the addresses of functions that take no arguments and return 0 or a negative errno.
    uint64_t prepare;
    // This scans the modules and turns recording on. Its caller holds the lock of dlopen, and it takes no
    // lock itself.
    uint64_t begin;
    // This follows `begin`, without that lock. It may call malloc.
    uint64_t start_runtimes;
    // This frees the session, or returns -EBUSY while a thread is inside a hook. Recording must be off, and
    // every running thread must have been interrupted since, because the hooks have no memory barrier of
    // their own.
    uint64_t release;
    uint64_t active_session; // the address of the session's id; writing 0 there turns recording off
    uint64_t session_id, wire_header; // both are 0 once the session is freed
    uint32_t mapped_page_count;
    // memattach sets this when it has removed the jumps but could not call `release`. The library would no
    // longer see a new seccomp filter, so it makes no system call until `prepare` or `release` clears this.
    uint32_t is_unhooked;
    // This is the session's id while the library has a REQUEST_HOOKS under way, and the plan may change.
    uint64_t planning_session;
    struct attach_request request;
    struct patch_plan plan;
};

// memattach first sends a request_turn. Until the turn has come, it repeats that several times a second.
//
// REQUEST_START   memattach sends a patch plan, and continues as for REQUEST_FORK.
// REQUEST_FORK    memattach sends the session_settings, with the shared memory and the pipe.
// REQUEST_EXEC    memattach sends the library's path, or "" if the program cannot see it, with a copy of the
//                 library if it has one.
// REQUEST_HOOKS   The library sends its current patch plan, and memattach sends the next.
// REQUEST_SCAN    memattach hangs up when the leak scan is over.
// REQUEST_MOVED   The process has entered other namespaces since it connected. memattach listens there too,
//                 and sends the address to use.
//
// The library ends the first four by reporting 0 or a negative errno as an int32_t, which is -EPROTO if it
// has given up waiting. It then waits for memattach to hang up or to send another turn, which a forked
// child finds at once. memattach refuses
// any request by hanging up.
enum request_kind { REQUEST_START, REQUEST_FORK, REQUEST_EXEC, REQUEST_HOOKS, REQUEST_SCAN, REQUEST_MOVED };

struct library_request {
    uint32_t kind;
    uint64_t interface, hooks[HOOK_KIND_COUNT];
    // This is a descriptor of the new program for REQUEST_EXEC, an address in the new module for
    // REQUEST_HOOKS, the parent's `loader_debug` for REQUEST_FORK, and the thread's id for REQUEST_SCAN and
    // REQUEST_MOVED.
    uint64_t subject;
    char address[HANDSHAKE_ADDRESS_SIZE]; // from the first colon on
    char path[LIBRARY_PATH_SIZE]; // the new program's, for messages
};

struct request_turn {
    uint8_t has_come;
    uint8_t is_slow; // memattach is about to create files, so a silence need not mean that it was stopped
    char proof[HANDSHAKE_PROOF_SIZE];
};
