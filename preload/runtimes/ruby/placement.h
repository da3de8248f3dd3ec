// Finds where Ruby's frames belong among the native ones.
#pragma once

#include "preload/runtimes/ruby/layout.h"

// Sets the `native_address` of frames that ruby_frames_walk has just pushed for this context.
void ruby_place_frames(const struct ruby_context *context, struct script_frame *frames, size_t count,
                       const struct unwinder *native);

// Forgets what was learnt, since the next recording may be of another Ruby.
void ruby_placement_forget(void);
