// The beginnings of the structures of Ruby's VM, which are the same from 3.1 to 4.0.
#pragma once

#include "preload/runtimes/ruby/api.h"

struct ruby_iseq_body {
    uint32_t type, size;
    const uintptr_t *instructions;
};

struct ruby_iseq {
    uintptr_t flags, wrapper;
    const struct ruby_iseq_body *body;
};

struct ruby_method_definition {
    uintptr_t flags, c_function;
};

struct ruby_method_entry {
    uintptr_t flags, defined_class;
    const struct ruby_method_definition *definition;
};

// Its whole size is ruby.control_frame_size.
struct ruby_frame {
    const uintptr_t *pc, *sp;
    const struct ruby_iseq *iseq;
    uintptr_t self;
    const uintptr_t *environment; // [0] has the frame's flags, and [-2] a C method's entry
};

struct ruby_vm {
    uintptr_t self, first_ractor, last_ractor;
    uint32_t ractor_count, blocked_ractors;
    uintptr_t main_ractor;
    const struct ruby_thread *main_thread;
};

struct ruby_thread {
    uintptr_t list[2], self, ractor;
    const struct ruby_vm *vm;
    uintptr_t context_or_other[2]; // the context is the first in 3.1, and then the second
};

// What a fiber runs on. Frames grow down from the end of the stack.
struct ruby_context {
    const uintptr_t *stack;
    size_t stack_words;
    const struct ruby_frame *frame;
    uintptr_t tag; // the innermost of the jump buffers on the C stack that catch exceptions
    uintptr_t interrupts, fiber;
    const struct ruby_thread *thread;
};

enum {
    FRAME_TYPE_MASK = 0x7fff0001,
    FRAME_TYPE_C_METHOD = 0x55550001,
    FRAME_STARTS_INTERPRETER = 0x20,
    FRAME_IS_C = 0x80,
};

// In an object's flags.
enum { INTERNAL_TYPE_MASK = 0xf01f, INTERNAL_METHOD_ENTRY = 0x601a, INTERNAL_ISEQ = 0x701a };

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
