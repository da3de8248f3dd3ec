// memattach's side of a program that asks to be recorded: at its start, after an exec, or as a child.
#pragma once

#include "attach/recording.h"

struct listener {
    int fd;
    ino_t network; // abstract sockets belong to a network namespace
};

struct joining {
    VECTOR(struct listener) listeners;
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

// False if there is none, or it does not know the secret.
bool joining_accept(const struct joining *joining, int listener, struct applicant *applicant);

// Answers JOIN_ASK_EXEC. The error says why the next program cannot be recorded.
bool joining_answer_exec(const struct applicant *applicant, struct error *error);

// Answers JOIN_ASK_HOOKS. `warning` gets a text if anything stays unhooked.
void joining_answer_hooks(const struct applicant *applicant, const struct target *target,
                          struct error *warning);

// Answers the other requests, after which every hook is in place. `warning` gets a text only if there is one.
bool joining_admit(const struct applicant *applicant, struct recording *recording, const struct setup *setup,
                   struct error *warning, struct error *error);
