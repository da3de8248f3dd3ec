// --find-leaks: marks the ledger's blocks that nothing in the program points to.
#pragma once

#include "reader/record/sources/ledger.h"
#include "share/protocol/control.h"
#include "share/util/error.h"

struct lost_blocks_request {
    const int *fds; // a CONTROL_SCAN's IMAGE_FD_COUNT descriptors or -1s, which the caller closes
    // Told what the user must know before trusting the result. May be NULL.
    void (*note)(void *context, const char *text);
    void *context;
};

bool lost_blocks_find(struct ledger *ledger, const struct lost_blocks_request *request, struct error *error);
