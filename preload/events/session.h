// A session holds everything that belongs to one recording, in memory that a detach unmaps.
#pragma once

#include "preload/base/thread_table.h"
#include "preload/events/channel.h"
#include "preload/events/script_stack.h"
#include "preload/events/sent_stacks.h"
#include "preload/unwind/shortcuts.h"

// A recorder is one thread's stream and unwinder. When the thread has ended, a new thread takes it over.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields of the hot path come first
struct recorder {
    struct stream stream;
    struct session *session;
    struct thread_state *thread;
    struct shortcuts shortcuts;
    uint64_t session_id;
    bool free_stacks;
    bool watches_arena; // for this, see hooks/allocators/arenas.h
    _Atomic bool has_pinned_runtime; // see runtimes/pins.h
    // The thread's latest sampled heap block and an earlier one, until layers have handed out all of them.
    // See WIRE_COVERED.
    struct heap_sample {
        uintptr_t address;
        uint64_t size, uncovered;
    } last_sample, filling_sample;
    struct told_arena {
        uint32_t number; // that of the last WIRE_THREAD_ARENA
        bool is_jemallocs;
        uintptr_t original; // the function that `is_jemallocs` is about
    } arena;
    struct ruby_storage {
        uint32_t generation;
        const uintptr_t *words;
    } ruby_storage; // see runtimes/ruby/context.c
    struct unwinder unwinder;
    struct script_stack scripts;
};

// The manual promises this bound for each thread. Only touched pages count, so most threads take far less.
_Static_assert(ROUND_UP(offsetof(struct recorder, scripts), MACHINE_MIN_PAGE_SIZE) +
                       sizeof(struct wire_ring) <=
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
    uint32_t module_scans, module_loads;
    bool has_skipped_modules;
    _Atomic uint32_t missing_module_records; // see modules.h
    _Atomic(struct registered_functions *) registered; // the code map's, but outside the huge pages
    _Atomic uint32_t recorder_count, next_to_probe, seeded_threads;
    // Huge pages begin here. Nothing before lifecycle_begin touches them.
    _Alignas(MACHINE_MAX_PAGE_SIZE) struct code_map code;
    _Alignas(64) struct fingerprints fingerprints;
    struct sent_stacks sent; // last, since most of it often stays untouched
};

// The first touch of a huge page can stall the program for milliseconds.
_Static_assert(offsetof(struct session, sent.hashes[SENT_STACKS_FIRST_SIZE]) -
                       offsetof(struct session, code) <=
                   MACHINE_HUGE_PAGE_SIZE,
               "a session begins with one huge page");

// This is the session that was created last, whether or not it is recording, or NULL.
extern struct session *current_session;

static inline uint32_t session_recorder_count(const struct session *session)
{
    return MINIMUM(session->recorder_count, WIRE_MAX_STREAMS);
}

// In a child that has not left its parent's session, returns that, unless its recording is over.
static inline struct session *session_inherited(void)
{
    struct session *session = recording.pid || library_interface.is_unhooked ? NULL : current_session;
    return session && !channel_is_over(&session->channel) ? session : NULL;
}

// Maps a session and makes it the current one. Returns 0 or a negative errno.
int session_map(const struct session_settings *settings);

// Initialises the caches and the shared header. The shared memory must have its full size by now.
void session_prepare(struct session *session);

// Whether no thread uses the session or will use it. Recording must be off.
bool session_is_unused(void);
// Frees the current session, if there is one. No thread may be using it.
void session_free(void);

// Frees the session's memory and descriptor if `recording.freeing` says so. Any thread may call it outside a
// hook.
void session_free_if_due(void);

// Call these two inside a hook. The first returns the address space that freeing the session would give back.
uint64_t session_size(struct session *session);
void session_unlock(struct session *session);
