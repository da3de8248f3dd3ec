// Keeps a script's data out of the trace: a text becomes a step only if it is a name in the loaded code.
#pragma once

#include "reader/heap/holders/steps.h"

// A table with more keys than LARGEST_RECORD is an index of data, unless it is a namespace such as a module.
// Its keys should all be `[*]`, since they equal names only by chance.
enum { LONGEST_SCRIPT_NAME = 127, LARGEST_RECORD = 64 };

struct script_names {
    struct string_pool known;
};

// Returns how many letters, digits and underscores the text starts with.
size_t script_word_length(const char *text);

// Adds a name that the code has. Any text that is not shaped like an identifier is ignored.
void script_names_add(struct script_names *names, const char *text, size_t length);
bool script_names_have(const struct script_names *names, const char *text, size_t length);
