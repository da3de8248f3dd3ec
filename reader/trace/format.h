// The constants of the trace format, which man/memattach-trace.5 describes. Never reuse a number.
#pragma once

#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stdint.h>

#define TRACE_MAGIC "memattach trace"

// The version rises only for a change that an older memreport would misread. memreport skips unknown records
// and columns. Version 2 changed only snapshots and version 3 only adds folded traces, so a recording still
// says 1.
enum { RECORDING_VERSION = 1, SNAPSHOT_VERSION = 2, FOLDED_VERSION = 3, TRACE_VERSION = FOLDED_VERSION };

// These limits let a reader refuse a damaged or hostile file before it allocates memory.
enum { TRACE_MAX_FRAME_SIZE = 1 << 30, TRACE_MAX_ITEMS = 1 << 28 };
// The latest valid time is far beyond any recording, and small enough that sums of times cannot overflow.
#define TRACE_LATEST_US ((uint64_t)1 << 56)

// The source "all" is derived from the others, and its rows refer to their buckets. A chunk or a summary that
// lacks it stands for it with the heap's part.
enum { SOURCE_ALL = FIRST_POOL_SOURCE - 1 };
#define SOURCE_ALL_NAME "all"

static inline bool source_is_from_kernel(uint64_t source)
{
    return source > SOURCE_HEAP && source < TRACKABLE_SOURCES;
}

enum record_type {
    RECORD_HEADER = 1,
    RECORD_IMAGE,
    RECORD_SOURCE,
    RECORD_MODULE,
    RECORD_FRAMES,
    RECORD_SYMBOLS,
    RECORD_STACKS,
    RECORD_THREAD,
    RECORD_BUCKETS,
    RECORD_CHUNK,
    RECORD_END,
    RECORD_MARK,
    RECORD_NOTE,
    RECORD_SNAPSHOT,
    // The next five occur only in the index.
    RECORD_SEGMENT,
    RECORD_DEFINITIONS,
    RECORD_SERIES,
    RECORD_LATE_FREES,
    RECORD_SUMMARY,
    RECORD_SNAPSHOT_GROUPS,
    RECORD_GAP = 24,
    RECORD_MISSED = 25,
    RECORD_LOST_HOLDERS = 27,
    RECORD_HOLDERS,
    RECORD_OVERVIEW,
};

// These frames and stacks exist without being defined. The first stack has no frame.
enum { FRAME_NONE, FRAME_CUT, FRAME_UNFINISHED, PREDEFINED_FRAMES };
enum { STACK_EMPTY, STACK_CUT, STACK_UNFINISHED, PREDEFINED_STACKS };
// MODULE_NONE stands for code that belongs to no file.
enum { MODULE_NONE, PREDEFINED_MODULES };

// The columns of each table.
enum { FRAME_MODULE, FRAME_OFFSET, FRAME_KIND, FRAME_COLUMNS };
enum { SYMBOL_FRAME, SYMBOL_FUNCTION, SYMBOL_FILE, SYMBOL_LINE, SYMBOL_COLUMNS };
enum { STACK_PARENT, STACK_FRAME, STACK_COLUMNS };
enum {
    BUCKET_STACK,
    BUCKET_THREAD,
    BUCKET_SIZE_CLASS,
    BUCKET_SOURCE,
    BUCKET_IS_REALLOC,
    BUCKET_GROUP,
    BUCKET_COLUMNS
};
enum { METRIC_KIND, METRIC_VALUE, METRIC_COLUMNS };
enum { ALLOC_BUCKET, ALLOC_COUNT, ALLOC_BYTES, ALLOC_SINCE_PEAK, ALLOC_COLUMNS };
enum {
    FREE_ROW,
    FREE_AGE,
    FREE_REASON,
    FREE_STACK,
    FREE_COUNT,
    FREE_BYTES,
    FREE_TEMPORARY,
    FREE_LONGEST,
    FREE_OTHER_LIFETIMES,
    FREE_COLLECTIONS,
    FREE_MOST_COLLECTIONS,
    FREE_COLUMNS,
};

enum metric_kind {
    METRIC_RSS = 1,
    METRIC_LOST_EVENTS, // this and the next are totals since the start
    METRIC_OLDER_FREES,
    METRIC_SCANNED, // 1 in the chunk that says which blocks are lost
    METRIC_COLLECTIONS, // how often the garbage collector of the heap's blocks has run
    METRIC_LOST_FAULTS,
    METRIC_MAPPING_BUCKET, // 1 + the bucket whose mappings have lately gained the most resident memory, or 0
    METRIC_BREAKDOWN = 32, // add an enum breakdown_part to this
    // Add a source's id to any of these three.
    METRIC_LIVE_BYTES = 64,
    METRIC_OWN_TOTAL = METRIC_LIVE_BYTES + MAX_SOURCES,
    METRIC_OLDER_LAYER_FREES = METRIC_OWN_TOTAL + MAX_SOURCES,
    METRIC_KINDS = METRIC_OLDER_LAYER_FREES + MAX_SOURCES,
};

// The runtimes whose heaps cannot be recorded.
enum collector {
    COLLECTOR_V8,
    COLLECTOR_JVM,
    COLLECTOR_GO,
    COLLECTOR_DOTNET,
    COLLECTOR_BEAM,
    COLLECTOR_PHP,
    COLLECTOR_BOEHM,
    COLLECTOR_RUBY, // its objects' slots; what they get from malloc is recorded
    COLLECTORS,
};

// The parts of an RSS breakdown, which says in bytes what the resident memory consisted of at one moment.
enum breakdown_part {
    BREAKDOWN_RSS,
    BREAKDOWN_LIVE, // the recorded blocks of the source "all", resident or not
    BREAKDOWN_ALLOCATOR, // all of the allocator's memory, blocks included
    BREAKDOWN_ANONYMOUS,
    BREAKDOWN_STACKS,
    BREAKDOWN_FILES,
    BREAKDOWN_SHARED,
    BREAKDOWN_PROFILER,
    BREAKDOWN_IS_ESTIMATED, // 1 if only a sample of the pages was read
    // The remaining ones overlap those above.
    BREAKDOWN_RECLASSIFIED, // the total that earlier scans took for anonymous, and that proved the
                            // allocator's
    BREAKDOWN_OLDER_BLOCKS, // the allocator's mappings from before the recording that hold no recorded block
    BREAKDOWN_OWN_MAPPINGS, // static data, and mappings that are no allocator's, stack or collector's
    BREAKDOWN_SURVIVING, // by the collector's own count, what has survived a collection; 0 if unknown
    BREAKDOWN_COLLECTED, // add an enum collector to this: its memory, and at least 1 if the program has it
    BREAKDOWN_PARTS = BREAKDOWN_COLLECTED + COLLECTORS,
};

enum free_reason {
    REASON_FREE,
    REASON_REALLOC,
    REASON_EXEC,
    REASON_UNSEEN, // its address was allocated again, so its free must have been missed
    REASON_RESET, // freed with its whole pool
    // These blocks were not freed but found lost, either directly or because only lost blocks point to them.
    REASON_LOST,
    REASON_LOST_INDIRECTLY,
    REASON_LENT, // in the source "all", these bytes now count under a higher layer; negative if they came
                 // back
    REASON_GAP, // its free may lie in a gap, so it is no longer tracked
    REASON_ENDED, // in a folded trace, its process ended: it stays leaked, but is no longer live
};

// A time during which the reader did not run, and the library dropped the events for which it had no room.
struct trace_gap {
    uint64_t start_us, end_us, dropped_events;
    uint64_t untracked_blocks; // those with REASON_GAP, in all sources
};

static inline bool free_reason_is_lost(uint64_t reason)
{
    return reason == REASON_LOST || reason == REASON_LOST_INDIRECTLY;
}

// Class n holds sizes from 2^(n-1) to 2^n - 1; class 0 is for size 0.
static inline uint32_t size_class_of(uint64_t size)
{
    return size ? 64 - (uint32_t)__builtin_clzll(size) : 0;
}
