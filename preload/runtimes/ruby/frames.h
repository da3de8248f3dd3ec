// Walks and names the frames of a Ruby context. The thread must hold the GVL and be outside the collector.
//
// rb_profile_frames is several times slower, gives a block or an eval the name and file of the method around
// it, and does not say where C code called Ruby. It is used only to check this walk.
#pragma once

#include "preload/events/runtime.h"
#include "preload/runtimes/ruby/layout.h"

// Checks the layout without trusting any pointer.
enum layout_check ruby_frames_check(const struct ruby_context *context);

// Each frame's subject is its ruby_frame, and its detail the ruby_frame that gives its file and line, or 0.
void ruby_frames_walk(const struct ruby_context *context, struct script_stack *stack);
void ruby_frames_describe(const struct script_frame *frame, struct frame_text *text);

// Invalidates cached keys, because code may have been freed or moved. Any thread may call it.
void ruby_frames_forget(void);
