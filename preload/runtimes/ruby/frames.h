// Walks and names the frames of a Ruby context. Only with the GVL, and outside the collector.
//
// rb_profile_frames is several times slower, gives a block or an eval the name and file of the method
// around it, and does not say where C code called Ruby. It serves to check this walk.
#pragma once

#include "preload/runtimes/ruby/layout.h"

enum ruby_verdict { RUBY_HAS_NO_FRAMES, RUBY_LAYOUT_FITS, RUBY_LAYOUT_DIFFERS };

// The self-check, which trusts no pointer.
enum ruby_verdict ruby_frames_check(const struct ruby_context *context);

// Each frame's subject is its ruby_frame, and its detail the ruby_frame that gives its file and line, or 0.
void ruby_frames_walk(const struct ruby_context *context, struct script_stack *stack);
void ruby_frames_describe(const struct script_frame *frame, struct frame_text *text);

// Code may have been freed or moved, so that its address now means other code. For any thread.
void ruby_frames_forget(void);
