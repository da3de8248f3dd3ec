// The record that follows the header in the traces of a watch's folder. It says whose trace this is and how
// coarse, so that a folder can be listed without reading its traces.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"

// A process of a folded trace. If `count` is more than 1, the row stands for that many which ended alike: it
// has the first's pid and start, and the last's end.
struct folded_process {
    uint64_t pid, start_ticks;
    uint64_t from_wall_us, to_wall_us; // when it was recorded
    uint64_t has_end, end_reason, end_detail; // as in a trace's last record
    uint64_t count;
    uint64_t recorded_us; // summed over the processes
    uint64_t rss; // the last that was seen, and the highest such of several processes
    uint64_t age_us;
};

struct serial_range {
    uint64_t first, last;
};

// A zeroed structure is ready for use.
struct overview {
    char *service; // what is watched; NULL in a trace without an overview
    // With the pid, this tells a process from all others: its start in clock ticks since the boot. It is 0 in
    // a folded trace, and if the process had ended before its reader could look.
    uint64_t start_ticks;
    uint64_t start_wall_us;
    uint64_t age_us; // of the process when the recording began; 0 where `start_ticks` is
    uint64_t end_wall_us; // 0 unless the trace was rewritten after it had ended
    // Before this time on the trace's clock, chunks have been merged, into steps of at most
    // `longest_step_us`.
    uint64_t coarse_until_us, longest_step_us;
    uint64_t coarseness; // see reader/trace/rewrite/time_steps.h
    // Only a folded trace has these. The processes are in the order of their ends.
    VECTOR(struct folded_process) processes;
    VECTOR(struct serial_range) serials; // of the recordings that it replaces, in order
};

void overview_deinit(struct overview *overview);

void overview_put_record(buffer *out, const struct overview *overview);
// Replaces what `overview` held. Damage fails the cursor.
void overview_read(struct overview *overview, struct cursor *record);

bool overview_has_serial(const struct overview *overview, uint64_t serial);
