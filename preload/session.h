// Everything that belongs to one recording, in one mapping that a detach gives back.
#pragma once

#include "preload/channel.h"
#include "preload/runtimes/script_stack.h"
#include "preload/sent_stacks.h"
#include "preload/unwind/shortcuts.h"

// A stream and an unwinder. When a thread has ended, a new one takes its recorder over.
struct recorder {
    struct stream stream;
    struct session *session;
    struct thread_state *thread;
    struct shortcuts shortcuts;
    uint64_t session_id;
    bool free_stacks;
    _Atomic bool is_visiting; // see runtimes/visitors.h
    struct ruby_storage {
        uint32_t generation;
        const uintptr_t *words;
    } ruby_storage; // see runtimes/ruby/context.c
    struct unwinder unwinder;
    struct script_stack scripts;
};

// The manual's bound for a thread. Only the pages that it touches count, so most take far less.
_Static_assert(ROUND_UP(offsetof(struct recorder, scripts), MACHINE_PAGE_SIZE) + sizeof(struct wire_ring) <=
                   256 << 10,
               "a thread without script frames takes at most 256 KiB");

static inline struct recorder *recorder_of(const struct unwinder *unwinder)
{
    return (struct recorder *)((uintptr_t)unwinder - offsetof(struct recorder, unwinder));
}

struct recorder_slot {
    _Atomic int32_t owner; // a thread id; 0 until the recorder is ready
    struct recorder *recorder;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order says what lies in huge pages
struct session {
    struct recorder_slot slots[WIRE_MAX_STREAMS];
    struct channel channel;
    struct session_settings settings;
    int32_t pid;
    uint32_t module_scans;
    _Atomic uint32_t recorder_count, next_to_probe, seeded_threads;
    // Huge pages begin here. Nothing before session_begin touches them.
    _Alignas(MACHINE_PAGE_SIZE) struct code_map code;
    _Alignas(64) struct fingerprints fingerprints;
    struct sent_stacks sent; // last, since most of it often stays untouched
};

// The first touch of a huge page can take milliseconds, for which the program waits.
_Static_assert(offsetof(struct session, sent.hashes[SENT_STACKS_FIRST_SIZE]) -
                       offsetof(struct session, code) <=
                   MACHINE_HUGE_PAGE_SIZE,
               "a session begins with one huge page");

// These run outside malloc, on one thread at a time. The first two return 0 or a negative errno.

// Takes over the pipe's descriptors, also when it fails, but not `memory_fd`.
int session_create(const struct session_settings *settings, int memory_fd, int write_fd, int read_fd);
// Scans the modules and opens the gate. Only with the lock of dlopen, or with no other thread alive, so that
// the loader hook sees every change that the scan did not.
int session_begin(void);
enum beginning { BEGIN_ATTACHED, BEGIN_AT_START, BEGIN_IN_CHILD };
void session_start_runtimes(enum beginning beginning);
// With the gate shut: whether no thread uses the session, or will.
bool session_is_unused(void);
// Shuts the gate and frees the session, if there is one. No thread may be inside a hook.
void session_destroy(void);

// From any thread outside a hook: frees the session's memory and descriptor, if the gate says so.
void session_free_if_due(void);

// These two inside a hook. The first is the address space that freeing would give back.
uint64_t session_size(const struct session *session);
void session_unlock(struct session *session);

// The session last created, whether or not its gate is open; or NULL.
struct session *session_current(void);
