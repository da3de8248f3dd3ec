// Tells which allocation function a return address belongs to, by reading the call before it. A stack lacks
// that frame, but LeakSanitizer's suppressions can name it.
#pragma once

#include "reader/heap/space.h"
#include "share/util/id_map.h"

struct callees {
    struct space *space;
    VECTOR(char *) names; // for each function, its names with a newline between them
    struct id_map functions, targets; // by address; they give an index into `names` + 1, or 0
};

void callees_init(struct callees *callees, struct space *space);
void callees_deinit(struct callees *callees);

// Returns an index into `names` + 1, or 0 if the call is indirect or to no such function.
uint32_t callees_find(struct callees *callees, uint64_t return_address);
