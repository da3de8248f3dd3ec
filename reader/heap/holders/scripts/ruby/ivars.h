// Lists an object's instance variables. A class also has its class variables among them.
#pragma once

#include "reader/heap/holders/scripts/ruby/symbols.h"

// A cursor, whose entries have serial numbers as their keys.
struct ruby_ivars {
    enum { IVARS_IN_TABLE, IVARS_BY_CLASS, IVARS_BY_SHAPE } kind;
    struct ruby_entries entries; // have the values, or in 3.1 the index of each
    struct ruby_values values;
    uint64_t shape; // id
};

// From 3.2 on, a tree of shapes has the names. Takes the address as its array, if it is.
bool ruby_take_shapes(struct ruby *ruby, uint64_t address);

// Takes a T_OBJECT, a class, a module or an object of INTERNAL_FIELDS. `owner` is as in containers.h.
struct ruby_ivars ruby_ivars(struct ruby *ruby, uint32_t owner, uint64_t object);

// Up to 3.4, the variables of other types are in a `store` that a table gives for the object.
struct ruby_ivars ruby_generic_ivars(struct ruby *ruby, uint32_t owner, uint64_t object, uint64_t store);

bool ruby_next_ivar(struct ruby *ruby, struct ruby_ivars *ivars, struct ruby_entry *entry);

// Returns the variable's value, or 0.
uint64_t ruby_ivar(struct ruby *ruby, uint64_t object, const char *name);

void ruby_hold_ivars(struct ruby *ruby, uint32_t from, struct ruby_ivars ivars);
