// Follows the unwind data that the program registers for generated code.
#pragma once

#include "preload/base/call.h"
#include "preload/base/module.h"
#include "preload/events/session.h"

void hook_unwind_data(struct call *call);

// If the module is libgcc_s, takes what was registered with it before the recording. For a thread inside a
// hook.
void unwind_data_search(struct recorder *recorder, const struct loaded_module *module);
