// Answers the programs that ask to be recorded, or have another request for memattach.
//
// A program gives up if it hears nothing for most of a second, and a reader is slow to start. So nothing here
// waits for either. A few sessions are set up side by side, and the other programs are told again and again
// that their turn will come. A forked child goes on as soon as it has its session, whose rings hold its first
// events. Its reader starts when no other child is waiting.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording_set.h"

// Adds the descriptors that become readable when there is something to serve.
void handshake_queue_watch(const struct recording_set *set, const struct listener *listener,
                           poll_list *watched);

// Takes each handshake as far as it can go. A thread that asks for a scan is only added to its recording's
// `exiting_threads`.
void handshake_queue_serve(struct recording_set *set, struct listener *listener);

// Call this between slow steps. It only keeps programs from giving up, and changes no recording's state.
void handshake_queue_remind(struct recording_set *set, struct listener *listener);

bool handshake_queue_has(const struct recording_set *set, pid_t pid);

// Call this periodically. It stops listening where no program is left.
void handshake_queue_tidy(const struct recording_set *set, struct listener *listener);

// Completes the handshakes that have begun, lets the other programs go, and stops listening.
void handshake_queue_close(struct recording_set *set, struct listener *listener);
