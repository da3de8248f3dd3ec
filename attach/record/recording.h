// A recording is one recorded process, together with its trace file and the reader that writes it.
#pragma once

#include "attach/base/helpers.h"
#include "attach/base/output.h"
#include "attach/inject/channel.h"
#include "attach/inject/rehook.h"
#include "attach/options/options.h"
#include "attach/process/ending.h"
#include "attach/record/image.h"
#include "attach/record/missed.h"

// All the recordings of one memattach share the setup.
struct setup {
    struct options options;
    struct helpers helpers;
    int symbol_socket; // becomes each reader's READER_WORKER_FD
    // The rest is for watch.
    int folder;
    const char *service;
};

enum recording_state {
    RECORDING_WAITING, // not every hook is in place yet, or the reader is not running
    RECORDING_ACTIVE,
    RECORDING_FINISHING, // the reader has been told to finish, or has stopped by itself
};

enum { FIRST_RECORDING_NUMBER = 1 };

// A process that -p does not name is not worth a long wait for a safe point.
enum { ATTACH_TIMEOUT_US = 10000000, DESCENDANT_TIMEOUT_US = 1000000 };

struct recording {
    uint32_t number; // unlike a pid, it is never reused
    enum recording_state state;
    struct target target;
    struct output output;
    pid_t reader;
    int control; // -1 once the reader is gone
    int readers_end; // the other end of `control`, until the reader is spawned; messages queue in it
    int shared_memory; // shared with the library; -1 before the first image
    int lock; // keeps a second memattach out
    struct ending ending;
    uint64_t ending_us; // when the program was first seen to be ending, or 0
    // A child may end before its reader has started, and the kernel may forget its status by then.
    struct early_end {
        uint64_t seen_us;
        bool is_over, has_status;
        int status;
    } early_end;

    // These identify the library and its session in the program. `must_unhook` is false under run, which does
    // not use ptrace.
    uint64_t interface, session_id;
    bool is_forced; // --force applies to the detach too
    bool must_unhook, is_started_by_us;
    bool is_descendant; // -p did not name it
    bool ends_at_exec; // the next program is not wanted, or could not stop what libmemattach has started
    bool is_watched, is_announced; // it is a watch's, and that has logged its start
    char parents_name[sizeof(struct target){0}.name]; // empty unless it has asked to be recorded as a child
    bool is_in_handshake;
    uint64_t timeout_us; // for each wait of an attach
    uint64_t new_image_us; // when a new address space was first seen whose handshake has not come yet
    uint64_t refused_exec_us;
    char *refused_exec; // the last program that could not take the library, and why; or NULL

    struct missed missed;
    uint32_t children_in_handshake;

    VECTOR(int) exiting_threads; // the sockets of the threads that wait in _exit for the scan

    struct rehook rehook;
    bool is_forked, has_memory_limit;
    uint64_t near_limit_us; // when the recording was ended because a limit was near, or 0
    uint64_t next_watch_us, next_limits_us, next_missed_us, next_child_count_us, finish_asked_us;
    bool owes_finish; // the reader has not been sent `reason` and `detail` yet
    struct control_totals totals;
    char findings[512]; // the lines from CONTROL_DONE
    uint64_t allocations_per_s;
    bool is_in_live_view, was_scanned, reader_is_ready, reader_stopped, reader_finished;
    uint32_t reason, detail;
};

// Takes ownership of `target`, and opens the output. Returns NULL on failure.
struct recording *recording_new(const struct setup *setup, struct target *target, struct error *error);
void recording_free(struct recording *recording);

// Both functions may be called again. The second calls the first, and waits until the reader is running.
bool recording_spawn_reader(struct recording *recording, const struct setup *setup, struct error *error);
bool recording_start_reader(struct recording *recording, const struct setup *setup, struct error *error);

// Takes ownership of `target`, which is the process's address space after an exec.
void recording_replace_target(struct recording *recording, const struct target *target);

// A forked child runs at once, and its reader starts when memattach has time.
static inline bool recording_is_ahead_of_reader(const struct recording *recording)
{
    return recording->is_forked && recording->state == RECORDING_WAITING;
}

// Closes the sockets of the `exiting_threads`, which lets those threads go on.
void recording_let_exit(struct recording *recording);

struct session_settings recording_settings(const struct target *target, uint64_t loader_debug,
                                           const struct options *options);

// Hands the program's current image to the reader, and closes `channel`.
bool recording_send_image(struct recording *recording, struct channel *channel,
                          const struct session_settings *settings, struct error *error);
// These are its two steps, for a handshake, which does other things in between.
void recording_prepare_image(const struct recording *recording, struct image *image,
                             const struct channel *channel, const struct session_settings *settings);
bool recording_hand_over(struct recording *recording, struct image *image, struct channel *channel,
                         struct error *error);

// Waits until the reader watches everything that is tracked. Call this after sending the image. If only
// faults are tracked, this sends the image itself, and under run it comes before the exec.
bool recording_begin(struct recording *recording, const struct options *options, struct error *error);

// A watch lasts for weeks, so the more it records, the less often it makes each of the periodic checks.
// Returns the factor for their intervals, which is at most `most`, and 1 for the other commands.
unsigned recording_slowdown(const struct options *options, unsigned most);

// Call this periodically. It has the library give up its descriptor or its memory if the program is near one
// of its limits.
void recording_watch_limits(struct recording *recording, const struct options *options);

// Call this periodically too. It keeps the trace up to date on what is missed.
void recording_tell_missed(struct recording *recording, const struct options *options);

// Returns true while the hooks must stay, because they can give memory back during the very call that needs
// it.
bool recording_awaits_freeing(const struct recording *recording);

// Ends the recording. Only the first reason counts. While children are on their way whose loss the trace
// would have to tell of, the reader only stops taking events.
void recording_finish(struct recording *recording, enum end_reason reason, uint32_t detail);
// Call this periodically from then on. It tells the reader to finish once no child is awaited.
void recording_send_finish(struct recording *recording, bool awaits_children);

// Ends a recording whose process has become a program that is not recorded.
void recording_finish_at_exec(struct recording *recording);

// Takes one message from the reader, or notes that it is gone.
struct control_message recording_receive(struct recording *recording);

// Sends a message and waits for its CONTROL_ANSWER. `while_waiting` is called periodically, unless it is
// NULL.
bool recording_ask(struct recording *recording, const struct control_message *question, const int *fds,
                   size_t fd_count, void (*while_waiting)(void *), void *context, struct error *error);
