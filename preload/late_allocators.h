// Gets hooks for an allocator that the program loads while it is being recorded.
#pragma once

#include "preload/module_layout.h"
#include "preload/session.h"

// Call it after the loader has mapped the module, and before any of its code has run.
void late_allocator_check(const struct session *session, const struct module_layout *layout);
