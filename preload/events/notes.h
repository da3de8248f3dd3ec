// Sends the records that carry text: notes for the user, marks, and the names of frames, groups and sources.
// Unless it says otherwise, a function here is for a thread that has entered a hook.
#pragma once

#include "preload/events/session.h"

// These tell the user, once in a session, what is lost because the program's seccomp filter forbids a system
// call. `loss` has at most 64 characters. The second is for a thread that has not entered a hook.
void record_forbidden(struct recorder *recorder, const char *loss, const char *call);
void enter_and_record_forbidden(const char *loss, const char *call);

// Returns the id of a name by which reports group blocks. It costs a hash of the name, and is valid for the
// session. It is 0 if the name was dropped.
uint64_t record_group(struct recorder *recorder, const char *name, size_t size);

// Records a WIRE_MARK, or a WIRE_SOURCE that names the source `subject`. A source from FIRST_POOL_SOURCE up
// must be named before its first event. Sources with equal names are merged.
void record_text(struct recorder *recorder, enum wire_kind kind, uint64_t subject, const char *text);

// Tells the user once, on the terminal and in reports, what is not recorded and why. The text has no full
// stop.
void record_note(struct recorder *recorder, const char *text);

// Returns false if the record was dropped.
bool record_named_frame(struct recorder *recorder, uint64_t name, enum frame_kind kind,
                        const struct frame_text *text);

// Writes the number in decimal, without a NUL, and returns its end.
char *write_decimal(char *at, uint32_t number);
