// Asks memattach, over its socket, to record this process. Every wait is bounded, and any failure
// leaves the process unrecorded. Needs nothing of libc to be initialised.
#pragma once

#include "share/protocol/library.h"

// Only while the process has no other thread.
void join_recording(const char *address, enum join_kind kind);

// Whether the program that an exec is about to start can take the library.
bool join_ask_exec(const char *address, int directory, const char *path);

// Has what we know in this module hooked. Only before any of the module's code has run.
void join_ask_hooks(const char *address, uint64_t module);

// Waits while memattach looks for lost blocks.
void join_ask_scan(const char *address);
