// Names Ruby's classes and modules, and describes what they hold. Each one that constants lead to is a root
// of its own, since every object points to its class, and so all classes would hold one another.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// Adds the names of the constants that C code defines, and of the classes that source files open. The code
// that named those is soon collected.
void ruby_add_class_names(struct ruby *ruby);

void ruby_add_class_roots(struct ruby *ruby);

// Returns a constant's value, or 0.
uint64_t ruby_constant(struct ruby *ruby, uint64_t class, const char *name);

// Returns the type of a class's instances, after its nearest ancestor that has a name, or 0.
uint32_t ruby_instance_type(struct ruby *ruby, uint64_t class);

// Returns the array of the symbols that name the members of a class's structs, or 0.
uint64_t ruby_struct_members(struct ruby *ruby, uint64_t class);

// Takes a T_CLASS, a T_MODULE or a T_ICLASS.
void ruby_describe_class(struct ruby *ruby, uint32_t block, uint64_t class);
