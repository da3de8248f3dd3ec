// The functions of libruby that we call. None allocates, and only `method_name` takes a lock.
#pragma once

#include "preload/runtimes/callers.h"

struct ruby_api {
    int (*profile_frames)(int start, int limit, uintptr_t *frames, int *lines);
    uintptr_t (*method_name)(uintptr_t method_entry); // takes the VM's lock once there are several Ractors
    uintptr_t (*iseq_path)(uintptr_t iseq);
    uintptr_t (*iseq_label)(uintptr_t iseq);
    unsigned (*iseq_line)(uintptr_t iseq, size_t position);
    const char *(*string_bytes)(uintptr_t *string);
    int (*is_ruby_thread)(void);
    int (*has_gvl)(void);
    int (*during_gc)(void);
    size_t (*gc_count)(void);

    // This one is hooked and never called.
    uintptr_t destruct;

    struct code_range code;
    size_t control_frame_size;
    uintptr_t nil;
};

// This describes the Ruby being recorded.
extern struct ruby_api ruby;

// Returns false for an unknown version. It calls nothing in the module.
bool ruby_api_init(const struct loaded_module *module);
