// What a snapshot's trace holds beyond a recording's. man/memattach-trace.5 describes it.
#pragma once

// A snapshot's stack is a fate, a type and a size. The first frame is one of these four.
#define GROUP_ANCHORED "anchored"
#define GROUP_STACK_ONLY "stack only"
#define GROUP_UNREACHABLE "unreachable"
#define GROUP_UNDECIDED "undecided"
// Follows GROUP_UNREACHABLE where it applies.
#define GROUP_UNREFERENCED "unreferenced"
#define GROUP_UNTYPED "(no type)"

// RECORD_SNAPSHOT is flags, the bytes written outside the heap, and a table each of arenas and free sizes.
enum { SNAPSHOT_KNOWS_RESIDENT = 1 };

enum arena_kind { ARENA_MAIN, ARENA_THREADS, ARENA_MAPPED };

enum {
    ARENA_KIND, // + 1
    ARENA_SYSTEM_BYTES,
    ARENA_USED_BLOCKS,
    ARENA_USED_BYTES,
    ARENA_FREE_BYTES,
    ARENA_CACHED_BYTES,
    ARENA_RESIDENT_BYTES,
    ARENA_COLUMNS,
};

enum { FREE_SIZE_CLASS, FREE_CHUNKS, FREE_BYTES, FREE_COLUMNS };
