// memattach's side of a program that asks to be recorded: at its start, after an exec, or as a child.
#pragma once

#include "attach/record/recording.h"

struct listener {
    int fd;
    ino_t network; // abstract sockets belong to a network namespace
};

struct joining {
    VECTOR(struct listener) listeners;
    VECTOR(int) callers; // connected, but not heard yet
    uint64_t name, secret;
};

void joining_init(struct joining *joining);
// From then on, programs that ask go on unrecorded at once.
void joining_deinit(struct joining *joining);

// Listens where this process can reach us, and writes the address that it must use.
bool joining_listen_for(struct joining *joining, pid_t pid, char address[JOIN_ADDRESS_SIZE],
                        struct error *error);

// A process that waits for our answer until its socket is closed.
struct applicant {
    int socket;
    pid_t pid;
    struct join_request request;
};

// Never blocks, so that a stranger who connects and keeps silent holds nothing up. False if nobody
// who knows the secret is waiting.
bool joining_next_applicant(struct joining *joining, struct applicant *applicant);

// True, with the reason, if it has stopped waiting for our answer and gone on unrecorded.
bool joining_has_given_up(const struct applicant *applicant, struct error *error);

// Answers JOIN_ASK_EXEC. The error says why the next program cannot be recorded.
bool joining_answer_exec(const struct applicant *applicant, const struct options *options,
                         struct error *error);

// Answers JOIN_ASK_HOOKS. `warning` gets a text if anything stays unhooked.
void joining_answer_hooks(const struct applicant *applicant, const struct target *target,
                          const struct options *options, struct error *warning);

// Answers the other requests, after which every hook is in place. `warning` gets a text only if there is one.
bool joining_admit(const struct applicant *applicant, struct recording *recording, const struct setup *setup,
                   struct error *warning, struct error *error);
