// Finds the Ruby execution context that the calling thread runs. From 3.3, Ruby does not export the
// thread-local variable that points to it, so the variable is recognised by what it points to.
#pragma once

#include "preload/runtimes/ruby/layout.h"

// Returns false if the module has no thread-local storage that we can reach. It calls nothing in the module.
bool ruby_context_init(const struct loaded_module *module, const struct session *session, bool is_forked);

// Returns NULL unless the native stack that was just captured is inside Ruby, which also proves the VM alive.
const struct ruby_context *ruby_context_find(const struct unwinder *native);

// Returns true once Ruby's threads have allocated many times and no context has been found.
bool ruby_context_search_failed(void);
