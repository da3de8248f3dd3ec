// Finds the names in Python's loaded code, and decides which modules and frames may be named. A program can
// make up a name for either, and namedtuple or a dataclass compiles code from the names that it is given.
#pragma once

#include "reader/heap/holders/scripts/python/objects.h"

// A zeroed structure is ready for use.
struct python_code_search {
    VECTOR(uint64_t) codes;
    VECTOR(uint64_t) strings; // every name, whether or not it may be shown
    struct id_map seen; // codes, dictionaries and strings
    struct id_map nested, of_main; // the codes that lie in other code, and those of a program without a file
    struct id_map keys; // leads from a module or a class and one of its keys to a place in `values`
    VECTOR(uint64_t) values;
};

void python_code_search_deinit(struct python_code_search *search);

// Must be given every object before the next function is called.
void python_note_object(struct python *python, struct python_code_search *search, uint64_t object,
                        enum python_kind kind);
void python_add_names(struct python *python, struct python_code_search *search);

uint32_t python_module_label(struct python *python, uint64_t module, const struct python_text *name);
uint32_t python_frame_label(struct python *python, uint64_t code);
