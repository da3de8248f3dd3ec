// Looks in each module for a runtime, and gets hooks for what the program loads while it is recorded.
#pragma once

#include "preload/module_layout.h"
#include "preload/session.h"

// `is_late` says that the loader has only just mapped it, and none of its code has run.
void new_module_examine(struct recorder *recorder, const struct module_layout *layout, bool is_late);
