// Finds the execution context that the calling thread runs. From 3.3, Ruby does not export the
// thread-local variable that points to it, so it is known by what it points to.
#pragma once

#include "preload/runtimes/ruby/layout.h"

// Calls nothing in the module. False if that has no thread-local storage that we can reach.
bool ruby_context_init(const struct exports *module, const struct session *session, bool is_forked);

// NULL unless the native stack that was just captured is inside Ruby. Then the VM is alive, too.
const struct ruby_context *ruby_context_find(const struct unwinder *native);

// True once Ruby's threads have allocated often, and nothing like a context was there.
bool ruby_context_is_hopeless(void);
