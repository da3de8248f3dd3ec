// Makes memattach's answers to a program that asks to be recorded, at its start, after an exec or as a child,
// and to its other requests.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording.h"

// What the library has reported so far.
enum handshake_result {
    RESULT_NONE_YET,
    RESULT_SUCCESS,
    RESULT_FAILURE, // the error says why
    RESULT_GIVEN_UP, // it has stopped waiting for us; the error says so
    RESULT_HUNG_UP,
};

// Never blocks.
enum handshake_result handshake_take_result(const struct peer *peer, struct error *error);

// Answers REQUEST_EXEC, unless the next program cannot be recorded. A result follows.
bool handshake_answer_exec(const struct peer *peer, const struct setup *setup, struct error *error);

// Answers REQUEST_HOOKS. `warning` is set if anything stays unhooked.
void handshake_answer_hooks(const struct peer *peer, const struct target *target,
                            const struct options *options, struct error *warning);

void handshake_answer_move(const struct peer *peer, struct listener *listener);

// A session that has been offered to the library. The reader gets it once the result is a success.
struct offer {
    struct channel channel;
    struct image image;
    struct error warning; // empty if there is nothing to warn of
};

// Answers REQUEST_START and REQUEST_FORK. A result follows.
bool handshake_offer_session(const struct peer *peer, struct listener *listener, struct recording *recording,
                             const struct setup *setup, struct offer *offer, struct error *error);
