// The layers of memory that can be recorded, and the runtimes that we know.
#pragma once

// Traces store these numbers. Pools take theirs as they appear.
enum source {
    SOURCE_HEAP,
    SOURCE_MMAP,
    SOURCE_BRK,
    SOURCE_FAULTS,
    SOURCE_LUA,
    SOURCE_PYTHON,
    SOURCE_POSTGRES,
    BUILT_IN_SOURCES,
    FIRST_POOL_SOURCE = 16,
    MAX_SOURCES = 64,
};

#define SOURCE_NAMES "heap", "mmap", "brk", "faults", "lua", "python", "postgres"

enum { SOURCE_NAME_SIZE = 32 };

// What --track chooses among, as bits.
enum {
    TRACK_HEAP = 1 << SOURCE_HEAP,
    TRACK_MMAP = 1 << SOURCE_MMAP,
    TRACK_BRK = 1 << SOURCE_BRK,
    TRACK_FAULTS = 1 << SOURCE_FAULTS,
    TRACKABLE_SOURCES = SOURCE_FAULTS + 1,
};

enum runtime_kind { RUNTIME_LUA, RUNTIME_RUBY, RUNTIME_PYTHON, RUNTIME_POSTGRES, RUNTIME_KINDS };

#define RUNTIME_NAMES "lua", "ruby", "python", "postgres"

// Traces store these numbers too.
enum frame_kind {
    FRAME_NATIVE,
    FRAME_SCRIPT,
    FRAME_GROUP, // no code, but what its blocks have in common, such as the name of their pool
    FRAME_INTERPRETER, // native, in the interpreter of the stack's script frames
    FRAME_KINDS,
};

// Hooks on pools are numbered, so that the hits of each can be counted.
enum { MAX_COUNTED_HOOKS = 128 };
