// Reads the names and types of one module's variables from its file. This runs in a process of its own, since
// a crafted or truncated file can crash libdw; module_names.h starts it and checks its answer.
#pragma once

#include "reader/heap/holders/native/places.h"
#include "share/util/string_pool.h"

struct module_question {
    const struct places *places;
    const struct loaded_module *module;
    const range_list *roots; // the words that point to blocks, merged; only variables with one are wanted
    const call_frame_list *frames; // of all modules
    const struct string_pool *classes; // the names that vtables gave
};

// The answer has two parts, so that the symbols survive a crash in the debug data. Each is a counted string
// of these items: names, layouts, members, variables and classes, each as a number and that many rows of
// varints. One more byte follows unless a file was damaged.
enum { ANSWER_PARTS = 2, ANSWER_IS_WHOLE = 1 };

// Of two variables at one address, the later kind gives the name.
enum variable_kind { VARIABLE_FRAME, VARIABLE_LOCAL, VARIABLE_SYMBOL, VARIABLE_STATIC, VARIABLE_KINDS };

// Frees nothing, so the process must end afterwards.
void module_reader_answer(const struct module_question *question, int fd);
