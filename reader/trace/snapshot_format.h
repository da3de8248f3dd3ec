// The parts of the trace format that describe a still heap. man/memattach-trace.5 describes them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Traces store these numbers.
enum reachability {
    REACH_UNDECIDED, // nothing was found to hold it, but not everything could be searched
    REACH_ANCHORED,
    REACH_STACK_ONLY, // every chain to it starts in a stack or a register
    REACH_UNREFERENCED, // lost, and not even a lost block points to it
    REACH_LOST_IN_CYCLE, // represents a cycle of lost blocks to which no other block points
    REACH_LOST_INDIRECTLY,
};

static inline bool reachability_is_lost(enum reachability reachability)
{
    return reachability >= REACH_UNREFERENCED;
}

// A group is the blocks of one reachability, type and size. RECORD_SNAPSHOT_GROUPS holds the names of the
// types, and a table with these columns. Each row is a bucket, and a group has one for each of its holders.
enum { GROUP_REACHABILITY, GROUP_TYPE, GROUP_SIZE, GROUP_COUNT, GROUP_COLUMNS };

#define GROUP_UNTYPED "(no type)"

// The frames that a group is shown as, outermost first. The last two are its type and its size.
struct group_frames {
    size_t count;
    const char *names[4];
    char size[32];
};

// `type` is empty for blocks without one. The names point into `frames` and to `type`.
void group_frames_init(struct group_frames *frames, enum reachability reachability, const char *type,
                       uint64_t size);

// RECORD_LOST_HOLDERS, which --find-leaks writes too, holds a table of sets of buckets and a table of the
// lost blocks that each set leads to. In a recording, texts and a table of the frames that call them follow.
enum { SET_BASE, SET_OTHER, SET_BUCKET, SET_COLUMNS };
enum { HELD_SET, HELD_BUCKET, HELD_CHUNK_END, HELD_COUNT, HELD_BYTES, HELD_INDIRECT_BYTES, HELD_COLUMNS };
enum { CALLEE_FRAME, CALLEE_NAMES, CALLEE_COLUMNS };

// RECORD_HOLDERS holds texts, a table of paths, and a table of holders. A path is an earlier one and a
// further step; path 0 is empty, and is not in the table. A snapshot has a holder for each bucket. In a
// recording a bucket's blocks may have many holders, so a table of holdings follows.
enum { PATH_PARENT, PATH_STEP, PATH_COLUMNS };
enum { HOLDER_PATH, HOLDER_TYPE, HOLDER_COLUMNS };
enum {
    HOLDING_HOLDER, // + 1
    HOLDING_BUCKET, // + 1, or 0 for blocks that were not recorded
    HOLDING_CHUNK_END, // of the chunk that allocated them, as a difference
    HOLDING_REACHABILITY, // 0 unless they are lost
    HOLDING_BLOCKS,
    HOLDING_BYTES,
    HOLDING_LENT_BLOCKS, // the source "all" counts these two under a higher layer
    HOLDING_LENT_BYTES,
    HOLDING_COLUMNS,
};

#define STEP_ELEMENTS "[*]"
#define STEP_UNREACHABLE "[unreachable]"

// RECORD_SNAPSHOT holds flags, the bytes in use outside the heap, a table of arenas and a table of free
// chunks.
enum {
    SNAPSHOT_KNOWS_RESIDENT = 1,
    SNAPSHOT_IS_APPROXIMATE = 2, // the program went on while it was read
};

enum arena_kind { ARENA_MAIN, ARENA_THREADS, ARENA_MAPPED, ARENA_SCRIPT };

enum {
    ARENA_KIND, // an enum arena_kind + 1
    ARENA_SYSTEM_BYTES,
    ARENA_USED_BLOCKS,
    ARENA_USED_BYTES,
    ARENA_FREE_BYTES,
    ARENA_CACHED_BYTES,
    ARENA_RESIDENT_BYTES,
    ARENA_COLUMNS,
};

enum { FREE_CLASS_NUMBER, FREE_CLASS_CHUNKS, FREE_CLASS_BYTES, FREE_CLASS_COLUMNS };
