// Implements memattach.h. No code is patched: each module that includes the header has a link structure, in
// which the library stores its entry point. That stays after a detach, and goes on counting pauses.
#pragma once

#include "preload/events/session.h"

// Stores the entry point in the module's link, if it has one. Safe inside the loader, even before relocation.
void api_connect(struct recorder *recorder, const struct loaded_module *module);

// Forgets the source names of an earlier session. Call it before recording starts.
void api_forget_sources(void);
