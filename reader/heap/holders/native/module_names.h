// Gathers the variables, classes and layouts of a program's modules, from a process of its own for each.
#pragma once

#include "reader/heap/holders/native/layouts.h"
#include "reader/heap/holders/native/module_reader.h"
#include "share/util/cursor.h"

struct named_variable {
    enum variable_kind kind;
    uint32_t label, layout;
};

struct module_names {
    struct layouts layouts;
    VECTOR(struct named_variable) variables;
    range_list ranges[VARIABLE_KINDS]; // the value is an index into `variables`
    uint32_t class_count, *class_layouts; // 0 where no module describes the class
};

void module_names_init(struct module_names *names, struct steps *steps, uint32_t class_count);
void module_names_deinit(struct module_names *names);

// Returns false if the module's file could be read only in part.
bool module_names_read(struct module_names *names, const struct module_question *question);

// Adds one part of an answer. Nothing in it is trusted. Returns false if it is damaged.
bool module_names_take(struct module_names *names, struct cursor part);

// Must be called between the last module and the first search.
void module_names_sort(struct module_names *names);

// Returns the variable that has the address and sets `range` to its extent, or returns NULL.
const struct named_variable *module_names_find(const struct module_names *names, uint64_t address,
                                               struct range *range);
