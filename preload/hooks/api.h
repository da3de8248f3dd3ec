// The library's end of memattach.h. No code is patched: each module that includes the header has a
// link, into which our entry point is stored. It stays there after a detach, and goes on counting pauses.
#pragma once

#include "preload/session.h"

// For each module, by its ELF header. Safe inside the loader, also before relocation.
void api_connect(struct recorder *recorder, uintptr_t header);

// Before the gate opens: the names of an earlier session are void.
void api_forget_sources(void);

// Sets the calling thread's `pauses`, which may have begun before we were there.
void api_count_pauses(struct thread_state *self);
