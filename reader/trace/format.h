// The numbers of the trace format. man/memattach-trace.5 describes it; never reuse a number.
#pragma once

#include "share/protocol/sources.h"

#include <stdbool.h>
#include <stdint.h>

#define TRACE_MAGIC "memattach trace"

// Raised only for a change that an older memreport would misread. It skips unknown records and columns.
enum { TRACE_VERSION = 1 };

// Limits that let a reader refuse a damaged or hostile file before it allocates.
enum { TRACE_MAX_FRAME_SIZE = 1 << 30, TRACE_MAX_ITEMS = 1 << 28 };
// Far beyond any recording, and far enough from overflow for sums of times.
#define TRACE_LATEST_US ((uint64_t)1 << 56)

enum record_type {
    RECORD_HEADER = 1,
    RECORD_IMAGE,
    RECORD_SOURCE,
    RECORD_MODULE,
    RECORD_FRAMES,
    RECORD_SYMBOLS,
    RECORD_STACKS,
    RECORD_THREAD,
    RECORD_ORIGINS,
    RECORD_CHUNK,
    RECORD_END,
    RECORD_MARK,
    RECORD_NOTE,
    RECORD_SNAPSHOT,
    // Only in the index.
    RECORD_LEAF,
    RECORD_DEFINITIONS,
    RECORD_COURSE,
    RECORD_ELDERS,
    RECORD_SUMMARY,
};

// These frames and stacks exist without being defined. The first stack has no frame.
enum { FRAME_NONE, FRAME_CUT, FRAME_UNFINISHED, PREDEFINED_FRAMES };
enum { STACK_EMPTY, STACK_CUT, STACK_UNFINISHED, PREDEFINED_STACKS };
// Code that belongs to no file.
enum { MODULE_NONE, PREDEFINED_MODULES };

// The columns of each table.
enum { FRAME_MODULE, FRAME_OFFSET, FRAME_KIND, FRAME_COLUMNS };
enum { SYMBOL_FRAME, SYMBOL_FUNCTION, SYMBOL_FILE, SYMBOL_LINE, SYMBOL_COLUMNS };
enum { STACK_PARENT, STACK_FRAME, STACK_COLUMNS };
enum {
    ORIGIN_STACK,
    ORIGIN_THREAD,
    ORIGIN_SIZE_CLASS,
    ORIGIN_SOURCE,
    ORIGIN_IS_REALLOC,
    ORIGIN_GROUP,
    ORIGIN_COLUMNS
};
enum { READING_KIND, READING_VALUE, READING_COLUMNS };
enum { BIRTH_ORIGIN, BIRTH_COUNT, BIRTH_BYTES, BIRTH_SINCE_PEAK, BIRTH_COLUMNS };
enum {
    DEATH_ROW,
    DEATH_AGE,
    DEATH_MANNER,
    DEATH_RELEASER,
    DEATH_COUNT,
    DEATH_BYTES,
    DEATH_TEMPORARY,
    DEATH_LONGEST,
    DEATH_OTHER_LIFETIMES,
    DEATH_COLLECTIONS,
    DEATH_MOST_COLLECTIONS,
    DEATH_COLUMNS,
};

enum reading_kind {
    READING_RSS = 1,
    READING_LOST_EVENTS, // like the next, a total since the start
    READING_OLDER_FREES,
    READING_SCANNED, // 1: this chunk tells which blocks are lost
    READING_COLLECTIONS, // how often the collector that the heap's lifetimes count has run
    READING_LOST_FAULTS,
    READING_ACCOUNT = 32, // followed by one for each further account_part
    // These two are followed by one for each further source.
    READING_LIVE_BYTES = 64,
    READING_OWN_TOTAL = READING_LIVE_BYTES + MAX_SOURCES,
    READING_KINDS = READING_OWN_TOTAL + MAX_SOURCES,
};

// What the resident memory consisted of at one moment, in bytes.
enum account_part {
    ACCOUNT_RSS,
    ACCOUNT_LIVE, // the recorded blocks of the heap, resident or not
    ACCOUNT_ALLOCATOR, // all of the allocator's memory, blocks included
    ACCOUNT_ANONYMOUS,
    ACCOUNT_STACKS,
    ACCOUNT_FILES,
    ACCOUNT_SHARED,
    ACCOUNT_PROFILER,
    ACCOUNT_IS_ESTIMATED, // 1 where it was worked out from a sample of the pages
    ACCOUNT_PARTS,
};

enum death_manner {
    MANNER_FREE,
    MANNER_REALLOC,
    MANNER_EXEC,
    MANNER_UNSEEN, // its address was handed out again, so the program freed it behind our back
    MANNER_RESET, // with its whole pool
    // Not released, but found lost: outright, or because only lost blocks point to it.
    MANNER_LOST,
    MANNER_LOST_INDIRECTLY,
};

static inline bool manner_is_lost(uint64_t manner)
{
    return manner == MANNER_LOST || manner == MANNER_LOST_INDIRECTLY;
}

// Class n holds sizes from 2^(n-1) to 2^n - 1; class 0 is for size 0.
static inline uint32_t size_class_of(uint64_t size)
{
    return size ? 64 - (uint32_t)__builtin_clzll(size) : 0;
}
