// Writes RECORD_HOLDERS, which gives each bucket of a trace the path that holds its blocks. Only the names on
// those paths get into it.
#pragma once

#include "reader/heap/holders/holders.h"
#include "reader/trace/buffer.h"

struct holder_record {
    const struct holders *holders;
    struct steps used;
    struct table_writer buckets;
    struct table_writer holdings; // a recording adds its rows to this
};

void holder_record_init(struct holder_record *record, const struct holders *holders);
void holder_record_deinit(struct holder_record *record);

// Buckets must come in order. The reachability names the blocks that nothing holds.
void holder_record_add(struct holder_record *record, uint32_t position, enum reachability reachability);
void holder_record_put(struct holder_record *record, buffer *out);
