// Counts what a recording lacks: children that ran unrecorded, and programs that an exec started unseen. The
// library counts what it could not ask memattach about, and memattach what it could not do.
#pragma once

#include "attach/process/child_count.h"
#include "share/protocol/control.h"
#include "share/protocol/wire.h"

struct missed {
    bool follows_forks;
    bool is_final; // memattach is detaching, so what the library counts from now on is not missed
    uint32_t own[MISSED_KINDS]; // memattach's counts
    uint32_t told[MISSED_KINDS]; // what the reader has been sent
    uint32_t image[PROCESS_COUNTS], earlier_images[PROCESS_COUNTS]; // the library's counts
    uint32_t arrived_forks;
    uint32_t unwanted_children; // of those that the library counts, the ones that a watch does not select
    struct child_count child_count;
    uint32_t unknown_children; // as seen from outside, which includes some that the others count
};

// Reads the library's counts from the current image's shared memory, which may be -1.
void missed_read(struct missed *missed, int shared_memory);
// Call this before the shared memory is replaced.
void missed_end_image(struct missed *missed, int shared_memory);

void missed_add_child(struct missed *missed);

// Looks at the process's children. This fills in the library's part of `facts`.
void missed_count_children(struct missed *missed, pid_t pid, int shared_memory, struct child_facts facts);

// Returns true if a child has been forked whose request has not come yet.
bool missed_expects_forks(const struct missed *missed);

// Sends the counts that have changed. Unless `may_wait` is set, they wait for a later call if the socket is
// full.
void missed_tell(struct missed *missed, int reader, bool may_wait);

// Prints a closing line for each kind.
void missed_print(const struct missed *missed);
