// Finds a CPython with the GIL in a space, and gives the offsets of the fields that we read.
#pragma once

#include "reader/heap/holders/scripts/script_memory.h"

// Offsets and values that differ between versions.
struct python_layout {
    uint8_t minor_version;
    uint16_t runtime_interpreters, interpreter_next, interpreter_threads;
    uint8_t thread_frame, thread_dict, thread_context;
    bool has_cframes; // the thread points to a record on the C stack, which points to the frame
    uint8_t cframe_frame;
    uint8_t frame_function, frame_code, frame_previous, frame_mapping, frame_object, frame_locals;
    bool has_stack_pointer; // a frame has the end of its values, rather than their number
    uint8_t generator_frame, generator_state, first_finished_state; // the state is a signed byte
    uint8_t code_argument_count, tuple_items, values_items;
    uint8_t ascii_header_size, unicode_header_size;
    uint16_t type_name_object; // the first of the fields that HEAP_TYPE_ offsets count from
};

// Offsets that all versions share.
// clang-format off
enum {
    OBJECT_TYPE = 8, OBJECT_SIZE = 16, OBJECT_HEADER_SIZE = 16, GC_HEADER_SIZE = 16,
    MANAGED_DICT = 24, MANAGED_VALUES_3_11 = 32, // these lie before the object
    TYPE_NAME = 24, TYPE_BASIC_SIZE = 32, TYPE_ITEM_SIZE = 40, TYPE_FLAGS = 168, TYPE_DOC = 176,
    TYPE_WEAK_LIST_OFFSET = 208, TYPE_MEMBERS = 240, TYPE_BASE = 256, TYPE_DICT = 264, TYPE_DICT_OFFSET = 288,
    TYPE_BASES = 336, TYPE_MRO = 344, TYPE_SUBCLASSES = 360,
    HEAP_TYPE_SLOTS = 8, HEAP_TYPE_QUALIFIED_NAME = 16, HEAP_TYPE_KEYS = 24, HEAP_TYPE_MODULE = 32,
    HEAP_TYPE_C_NAME = 40,
    UNICODE_STATE = 32, LIST_ITEMS = 24, SET_MASK = 32, SET_TABLE = 40, CELL_VALUE = 16, MODULE_DICT = 16,
    MODULE_DEFINITION = 24, DEFINITION_NAME = 40,
    DICT_USED = 16, DICT_KEYS = 32, DICT_VALUES = 40,
    KEYS_LOG_INDEX_BYTES = 9, KEYS_KIND = 10, KEYS_ENTRY_COUNT = 24, KEYS_INDEX = 32,
    VALUES_EMBEDDED = 2, VALUES_VALID = 3,
    DEQUE_BLOCK = 24, DEQUE_INDEX = 40, WEAKREF_CALLBACK = 24, WRAPPER_FUNCTION = 16,
    CONTEXT_VARIABLE_CACHE = 32, // a borrowed reference, which may be stale
    FUNCTION_GLOBALS = 16, FUNCTION_CODE = 48, FUNCTION_DEFAULTS = 56, FUNCTION_KEYWORD_DEFAULTS = 64,
    FUNCTION_CLOSURE = 72, FUNCTION_DICT = 88,
    CODE_CONSTANTS = 24, CODE_NAMES = 32, CODE_LOCAL_NAMES = 96, CODE_FILE = 112, CODE_NAME = 120,
    CODE_QUALIFIED_NAME = 128,
    FRAME_STACK_TOP = 64, FRAME_OBJECT_FRAME = 24, THREAD_NEXT = 8, THREAD_INTERPRETER = 16,
};

enum {
    FLAG_INLINE_VALUES = 1 << 2, FLAG_MANAGED_WEAK_LIST = 1 << 3, FLAG_MANAGED_DICT = 1 << 4,
    FLAG_HEAP_TYPE = 1 << 9, FLAG_READY = 1 << 12, FLAG_COLLECTED = 1 << 14,
};
// clang-format on

// Python's debug hooks put a header before each block's content, and two before a large one's.
enum { DEBUG_HEADER_SIZE = 16, LARGEST_HEADERS = 2 * GC_HEADER_SIZE + 2 * DEBUG_HEADER_SIZE };

struct python_build {
    struct python_layout layout;
    const struct region *module;
    uint64_t type_type;
    struct range runtime; // the variable _PyRuntime
};

// Adds a note to the space if it has a Python that cannot be read.
bool python_build_find(struct python_build *build, struct script_memory *memory);

// Returns an empty range if there is none.
struct range python_variable(struct space *space, const struct region *module, const char *name);
