// Asks memattach, over its socket, to record this process. Every wait is bounded, and any failure
// leaves the process unrecorded. Needs nothing of libc to be initialised.
#pragma once

#include "share/library.h"

// Only while the process has no other thread.
void join_recording(const char *address, enum join_kind kind);

// Whether the program that an exec is about to start can take the library.
bool join_ask_exec(const char *address, int directory, const char *path);
