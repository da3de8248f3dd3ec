// Lists the sources of memory that can be recorded, and the supported runtimes.
#pragma once

// Traces store these numbers. Pools are numbered from FIRST_POOL_SOURCE, in the order in which they appear.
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

// --track selects sources by these bits.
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
    FRAME_GROUP, // not code, but a name that its blocks share, such as that of their pool
    FRAME_INTERPRETER, // native code of the interpreter that runs the script frames in the stack
    FRAME_KINDS,
};

// The hooks on pool functions are numbered, so that the calls of each can be counted.
enum { MAX_COUNTED_HOOKS = 128 };
