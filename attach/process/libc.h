// Describes everything that memattach must know about a program's C library. Each supported library has one
// table.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct libc_traits {
    const char *marker; // a symbol that only its main library exports
    const char *const *companions; // the prefixes of its other libraries' file names, up to a NULL

    // The next three are symbols of its loader.
    const char *loader_hook; // a function that the loader calls whenever the list of modules changes
    const char *loader_debug; // its struct r_debug
    const char *loader_state; // the structure that holds its locks

    // memattach loads its library with the first of these functions that the main library has. `mode` is
    // added to RTLD_NOW.
    struct {
        const char *name;
        uint64_t mode;
    } dlopens[2];
    const char *pending_dlerror; // a thread-local pointer that dlopen would free

    // These functions examine a copy of the loader's state, or of part of it. The second returns the offset
    // of the lock that dlopen takes, or 0.
    size_t lock_size;
    bool (*has_held_lock)(const uint64_t *words, size_t size);
    size_t (*find_dlopen_lock)(const uint64_t *words, size_t size);

    // Returns true if a futex call with this operation could be waiting for one of libc's own locks.
    bool (*may_wait_for_lock)(int futex_operation);
    // This function writes output while it holds a lock of the allocator.
    const char *writes_under_lock;
    // Up to this many libc frames lie between the start of a thread and the program's first function.
    size_t most_startup_frames;
};

extern const struct libc_traits glibc_traits;
