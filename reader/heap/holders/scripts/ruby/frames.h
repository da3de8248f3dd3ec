// Describes the variables of running and of suspended Ruby code: frames, threads, fibers and closures.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// Makes roots of the main script's variables and of its `self`, which every closure made there shares.
void ruby_add_main_roots(struct ruby *ruby, uint64_t binding);

// `thread` and `fiber` are the data of the objects. Threads must come before fibers.
bool ruby_thread_is_alive(struct ruby *ruby, uint64_t thread);
void ruby_describe_thread(struct ruby *ruby, uint32_t block, uint64_t thread);
void ruby_describe_fiber(struct ruby *ruby, uint32_t block, uint64_t fiber);

// Takes the data of a Proc or a Binding.
void ruby_describe_closure(struct ruby *ruby, uint32_t block, uint64_t closure);

// Takes an object of INTERNAL_SCOPE.
void ruby_describe_scope(struct ruby *ruby, uint32_t block, uint64_t scope);
