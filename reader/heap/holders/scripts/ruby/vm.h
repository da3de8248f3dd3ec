// Finds the VM's own tables by their content, since a stripped Ruby exports none of them, and describes them.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// Returns false if one that every Ruby has is missing, so that the layout is not the expected one.
bool ruby_find_tables(struct ruby *ruby);

// Makes roots of the threads and of the main script's variables.
void ruby_add_vm_roots(struct ruby *ruby);

// Describes the threads, the global variables and the VM.
void ruby_describe_vm(struct ruby *ruby);
