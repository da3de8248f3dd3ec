// Reads Ruby's compiled code: the names in it, its variables and the memory that it owns.
#pragma once

#include "reader/heap/holders/scripts/ruby/symbols.h"

// Adds each name that the instructions mention, unless it may be data.
void ruby_add_code_names(struct ruby *ruby);

// Returns the ids of the variables of an instruction sequence. Any other value has none.
struct ruby_values ruby_code_locals(struct ruby *ruby, uint64_t code);

// Returns the label of a frame that runs the code, such as "block in serve()".
uint32_t ruby_code_label(struct ruby *ruby, uint64_t code);

// Returns the classes that enclose a method if it was written with `def` in a source file, and else 0.
uint64_t ruby_method_nesting(struct ruby *ruby, uint64_t method);

void ruby_describe_code(struct ruby *ruby, uint32_t block, uint64_t code);
void ruby_describe_method(struct ruby *ruby, uint32_t block, uint64_t method);
