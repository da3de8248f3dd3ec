#include "preload/events/runtime.h"

struct runtime_slot runtime_slots[RUNTIME_KINDS];

void runtime_start_walking(enum runtime_kind kind, struct code_range folded)
{
    runtime_slots[kind].folded = folded;
    atomic_fetch_or(&recording.walking_runtimes, 1U << kind);
}

void runtime_stop_walking(enum runtime_kind kind)
{
    atomic_fetch_and(&recording.walking_runtimes, ~(1U << kind));
}

void runtimes_before_free(struct recorder *recorder)
{
    for (uint32_t walking = runtimes_walking(); walking; walking &= walking - 1) {
        const struct runtime *runtime = runtime_slots[__builtin_ctz(walking)].runtime;
        if (runtime->before_free)
            runtime->before_free(recorder);
    }
}
