// The versions of Ruby that we know, and the leading fields of the structures of its VM, which are the same
// in all of them.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum ruby_release { RUBY_3_1, RUBY_3_2, RUBY_3_3, RUBY_3_4, RUBY_4_0, RUBY_RELEASES };

struct ruby_version {
    enum ruby_release release;
    int major, minor;
    uint8_t control_frame_size, nil;
};

// Takes the numbers in ruby_api_version. Returns NULL for an unknown version.
static inline const struct ruby_version *ruby_version_of(int major, int minor)
{
    static const struct ruby_version known[RUBY_RELEASES] = {
        {RUBY_3_1, 3, 1, 64, 8}, {RUBY_3_2, 3, 2, 64, 4}, {RUBY_3_3, 3, 3, 56, 4},
        {RUBY_3_4, 3, 4, 56, 4}, {RUBY_4_0, 4, 0, 56, 4},
    };
    for (size_t i = 0; i < RUBY_RELEASES; i++) {
        if (major == known[i].major && minor == known[i].minor)
            return &known[i];
    }
    return NULL;
}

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

// The size of a whole frame depends on the version.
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

// Each fiber runs on a context. Frames grow down from the end of its stack.
struct ruby_context {
    const uintptr_t *stack;
    size_t stack_words;
    const struct ruby_frame *frame;
    uintptr_t tag; // the innermost jump buffer on the C stack that catches exceptions
    uintptr_t interrupts, fiber;
    const struct ruby_thread *thread;
};

enum {
    FRAME_TYPE_MASK = 0x7fff0001,
    FRAME_TYPE_C_METHOD = 0x55550001,
    FRAME_HAS_NO_OUTER_SCOPE = 0x2,
    FRAME_HAS_ESCAPED = 0x4, // its variables have moved into the object at environment[1]
    FRAME_STARTS_INTERPRETER = 0x20,
    FRAME_IS_C = 0x80,
};

// These are values in an object's flags.
enum { INTERNAL_TYPE_MASK = 0xf01f, INTERNAL_METHOD_ENTRY = 0x601a, INTERNAL_ISEQ = 0x701a };
