#include "preload/events/pauses.h"

enum { MAX_COUNTERS = 32 };

// Each of these is a counter's distance below the descriptor, which is the same in every thread.
static _Atomic size_t counters[MAX_COUNTERS];
// This is the size of static thread-local storage, or 0 before pauses_init.
static _Atomic size_t static_size;

void pauses_init(uintptr_t loader_debug)
{
    struct loaded_module loader;
    if (!static_size && module_init_loader(&loader, loader_debug))
        static_size = libc.static_tls_size(&loader);
}

bool pauses_add_counter(size_t distance)
{
    if (!platform_is_static_tls(distance, static_size))
        return false;
    for (_Atomic size_t *counter = counters; counter < counters + MAX_COUNTERS; counter++) {
        size_t known = atomic_load(counter);
        if ((!known && atomic_compare_exchange_strong(counter, &known, distance)) || known == distance)
            return true;
    }
    return false;
}

void pauses_count(struct thread_state *self)
{
    int64_t pauses = self->other_pauses;
    for (size_t i = 0; i < MAX_COUNTERS && counters[i]; i++)
        pauses += *(const int *)(platform_thread_descriptor() - counters[i]);
    self->pauses = (uint32_t)MAXIMUM(pauses, 0);
}

void pauses_change(bool is_pause, size_t distance)
{
    bool is_static = pauses_add_counter(distance);
    struct thread_state *self = thread_self();
    if (!self)
        return;
    if (!is_static && is_pause)
        self->other_pauses++;
    else if (!is_static && self->other_pauses)
        self->other_pauses--;
    pauses_count(self);
}
