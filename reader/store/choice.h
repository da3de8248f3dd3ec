// Decides what the store does next: which traces to fold, which to coarsen, and which snapshot to remove.
#pragma once

#include "reader/store/inventory.h"

enum pressure {
    PRESSURE_NONE,
    PRESSURE_SOFT, // reports would be slow, or the disk is nearly full: only some detail in time may go
    PRESSURE_HARD, // the folder is near its bound
};

struct step {
    enum { STEP_NONE, STEP_COARSEN, STEP_FOLD, STEP_REMOVE } kind;
    VECTOR(struct item *) items; // several only for a fold
    unsigned coarseness;
    bool drops_stacks;
};

struct circumstances {
    uint64_t now_us, keep_bytes;
    enum pressure pressure;
    bool has_plenty; // so a trace may become finer again
    bool is_last; // only what the bound demands is done
};

struct step choose_step(struct inventory *inventory, const struct circumstances *now);
void step_deinit(struct step *step);
