// Reads the frames of Ruby's VM in place.
#pragma once

#include "preload/runtimes/ruby/api.h"
#include "share/protocol/runtimes/ruby_layout.h"

static inline const struct ruby_frame *ruby_caller(const struct ruby_frame *frame)
{
    return (const struct ruby_frame *)((const char *)frame + ruby.control_frame_size);
}

// The outermost frame is a dummy, and so serves as the end.
static inline const struct ruby_frame *ruby_frames_end(const struct ruby_context *context)
{
    return (const struct ruby_frame *)((const char *)(context->stack + context->stack_words) -
                                       ruby.control_frame_size);
}

static inline bool ruby_frame_runs_script(const struct ruby_frame *frame)
{
    return !(frame->environment[0] & FRAME_IS_C) && frame->pc;
}

static inline bool ruby_frame_runs_c_method(const struct ruby_frame *frame)
{
    return (frame->environment[0] & FRAME_TYPE_MASK) == FRAME_TYPE_C_METHOD;
}

static inline const struct ruby_method_entry *ruby_frame_c_method(const struct ruby_frame *frame)
{
    return (const struct ruby_method_entry *)frame->environment[-2];
}
