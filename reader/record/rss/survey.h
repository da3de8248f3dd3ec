// Works out what a program's resident memory consists of. Reads only /proc, and a bounded amount of it.
#pragma once

#include "reader/symbols/ranges.h"
#include "reader/trace/format.h"

#include <sys/types.h>

struct survey {
    pid_t pid;
    // Each sorted: the library's memory; what is known of the rest, with an account_part as the value;
    // and places where blocks of the heap have been.
    range_list ours, known, blocks;
    uint64_t account[ACCOUNT_PARTS];
};

// Fills in all of the account but the live bytes. False if the program has ended.
bool survey_run(struct survey *survey);
