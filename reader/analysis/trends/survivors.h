// Finds a leak under noise that lasts, such as a stack or a queue whose length wanders. The curve cannot tell
// the two apart, but the survivors can: the blocks that are still held at the end. A leak leaves some from
// every period, and such noise does not.
#pragma once

#include "reader/analysis/trends/growth.h"
#include "reader/analysis/trends/process.h"

// All is 0 if too few blocks were freed late to tell anything.
struct survivors {
    struct growth growth; // doubtful if they come from early and late, but unevenly
    bool are_uneven, are_lacking; // the second: none come from the later periods
    double older_frees_per_s; // of the whole process, in the periods that were judged
};

// `curve` is that of the changes, on the process's clock.
struct survivors survivors_of(const struct process *process, const struct changes *changes,
                              const struct points *curve);
