// The offsets of the CPython fields that we read, for builds with the GIL on 64-bit machines.
#pragma once

#include "preload/base/module.h"

// Offsets that differ between versions.
struct python_layout {
    uint8_t minor_version;
    // The thread state points to the current frame or, up to 3.12, to a record on the C stack that does.
    uint8_t thread_frame;
    bool has_cframes;
    uint8_t cframe_frame;
    uint8_t frame_code, frame_previous, frame_owner;
    uint8_t code_first_line, code_instructions;
    uint8_t ascii_header_size, unicode_header_size;
};

// Offsets that all versions share, or that only one has.
enum {
    OBJECT_TYPE = 8,
    OBJECT_SIZE = 16,
    TYPE_NAME = 24,
    TYPE_BASIC_SIZE = 32,
    TYPE_DEALLOC = 48,
    TYPE_FLAGS = 168,
    TYPE_MEMBERS = 240,
    TYPE_FREE = 320,
    TYPE_MOST_BYTES = 424,
    DICT_WATCHERS = 24,
    DICT_KEYS = 32,
    DICT_VALUES = 40,
    KEYS_REFERENCES = 0,
    KEYS_LOG2_SIZE = 8,
    KEYS_LOG2_INDEX_BYTES = 9,
    THREAD_INTERPRETER = 16,
    CONTEXT_WEAK_REFERENCES = 32,
    BYTES_DATA = 32,
    UNICODE_STATE = 32,
    CODE_FILE = 112,
    CODE_QUALIFIED_NAME = 128,
    CODE_LINE_TABLE = 136,
    CODE_FIRST_TRACEABLE_BEFORE_INSTRUCTIONS = 16,
    FRAME_INSTRUCTION = 56,
    CFRAME_PREVIOUS_3_11 = 16,
};

enum { INSTRUCTION_SIZE_BITS = 1, TYPE_IS_READY = 1 << 12, KEYS_SMALLEST_LOG2_SIZE = 3 };

// From 3.12, each call of the interpreter puts a frame on the C stack, with this owner or a higher one.
enum { OWNED_BY_GENERATOR = 1, OWNED_BY_INTERPRETER = 3 };

// This is the layout of the Python being recorded.
extern struct python_layout python_layout;

#define FIELD(type, object, offset) (*(const type *)((object) + (offset)))

// Takes the value of Py_Version. Returns false for a version whose layout is not known.
bool python_layout_choose(unsigned long version);

// Whether this is the type of code objects, and describes them as we expect. It trusts no pointer. `module`
// is Python's, or NULL.
bool python_layout_fits_code_type(const struct loaded_module *module, uintptr_t type);
