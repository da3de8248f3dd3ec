// One process being recorded: its trace file, and the reader that writes it.
#pragma once

#include "attach/base/helpers.h"
#include "attach/base/output.h"
#include "attach/inject/channel.h"
#include "attach/options/options.h"
#include "share/protocol/control.h"

// What all recordings of one memattach have in common.
struct setup {
    struct options options;
    struct helpers helpers;
    int symbol_lobby; // READER_LOBBY_FD
};

enum recording_state {
    RECORDING_WAITING, // not every hook is in place yet, or the reader does not run
    RECORDING_ACTIVE,
    RECORDING_FINISHING, // the reader has been told to finish, or has stopped by itself
};

struct recording {
    enum recording_state state;
    struct target target;
    struct output output;
    pid_t reader;
    int control; // -1 once the reader is gone
    int readers_end; // of that socket, until the reader is spawned; messages wait in it
    int shared_memory; // with the library; -1 before the first image
    int lock; // keeps a second memattach out

    // The library in the program. `must_unhook` is false under run, which has no ptrace.
    uint64_t interface, session_id;
    bool is_forced; // --force, which holds for the detach too
    bool must_unhook, is_started_by_us;
    bool expects_exec; // it asked to be followed, so the loss of its address space is not the end
    uint64_t new_image_us; // when it was first seen to have another, which has not joined yet

    VECTOR(int) exiting_threads; // the sockets of those that wait in _exit for the scan

    uint64_t near_limit_us; // when it was ended for coming near a limit; else 0
    uint64_t next_limits_us, finish_asked_us;
    struct control_totals totals;
    uint64_t allocations_per_s;
    bool was_scanned, reader_is_ready, reader_stopped, reader_finished;
    uint32_t reason, detail;
};

// Takes over `target`. Opens the output. NULL on failure.
struct recording *recording_new(const struct setup *setup, struct target *target, struct error *error);
void recording_free(struct recording *recording);

// Each may be repeated. The second does the first, and waits until the reader runs.
bool recording_spawn_reader(struct recording *recording, const struct setup *setup, struct error *error);
bool recording_start_reader(struct recording *recording, const struct setup *setup, struct error *error);

// Hangs up on its `exiting_threads`.
void recording_let_exit(struct recording *recording);

// Hands the reader the program's present image, and closes `channel`.
bool recording_send_image(struct recording *recording, struct channel *channel,
                          const struct session_settings *settings, struct error *error);

// After the image: waits until the reader watches all that is tracked. Where that is faults alone, this
// stands in for the image, and under run comes before the exec.
bool recording_begin(struct recording *recording, const struct options *options, struct error *error);

// Now and then: has the library give way where the program has come near one of its limits.
void recording_watch_limits(struct recording *recording, const struct options *options);

// True while the hooks must stay, since they can give memory back at the very call that needs it.
bool recording_awaits_freeing(const struct recording *recording);

// Only the first reason counts.
void recording_finish(struct recording *recording, enum end_reason reason, uint32_t detail);

// Takes one message from the reader, or notes that it is gone.
void recording_receive(struct recording *recording);

// Something to be done now and then during a long wait.
struct errand {
    void (*run)(void *context);
    void *context;
};

// Sends a message that gets a CONTROL_ANSWER, and waits for that. `meanwhile` may be NULL.
bool recording_ask(struct recording *recording, const struct control_message *question, const int *fds,
                   size_t fd_count, const struct errand *meanwhile, struct error *error);
