#include "preload/hooks/allocators/jemalloc.h"

#include "preload/hooks/allocators/arenas.h"
#include "preload/hooks/allocators/blocks.h"
#include "preload/hooks/sampled.h"

#include <string.h>

static uint32_t arena_in(uintptr_t flags)
{
    enum { ARENA_SHIFT = 20 };
    return (uint32_t)flags >> ARENA_SHIFT;
}

static uintptr_t put_in_arena(uintptr_t block, uintptr_t flags)
{
    struct recorder *recorder = block && may_be_recorded(block) ? thread_enter(THIS_FRAME()) : NULL;
    if (recorder) {
        record_release(recorder->thread, recorder, THIS_FRAME(), WIRE_ARENA_BLOCK,
                       (uint64_t)arena_in(flags) << WIRE_VALUE_BITS | wire_untagged(block));
        thread_leave(recorder);
    }
    return block;
}

__attribute__((noinline)) static uintptr_t mallocx_in_arena(uintptr_t size, uintptr_t flags, uintptr_t c,
                                                            uintptr_t d, original_function *original)
{
    return put_in_arena(hook_malloc(size, flags, c, d, original), flags);
}

__attribute__((noinline)) static uintptr_t rallocx_in_arena(uintptr_t old, uintptr_t size, uintptr_t flags,
                                                            uintptr_t d, original_function *original)
{
    return put_in_arena(hook_realloc(old, size, flags, d, original), flags);
}

uintptr_t hook_mallocx(uintptr_t size, uintptr_t flags, uintptr_t c, uintptr_t d, original_function *original)
{
    if (unlikely(arena_in(flags)))
        return mallocx_in_arena(size, flags, c, d, original);
    return hook_malloc(size, flags, c, d, original);
}

uintptr_t hook_rallocx(uintptr_t old, uintptr_t size, uintptr_t flags, uintptr_t d,
                       original_function *original)
{
    if (unlikely(arena_in(flags)))
        return rallocx_in_arena(old, size, flags, d, original);
    return hook_realloc(old, size, flags, d, original);
}

uintptr_t hook_sampled_mallocx(uintptr_t size, uintptr_t flags, uintptr_t c, uintptr_t d,
                               original_function *original)
{
    if (unlikely(arena_in(flags)))
        return mallocx_in_arena(size, flags, c, d, original);
    return hook_sampled_malloc(size, flags, c, d, original);
}

uintptr_t hook_sampled_rallocx(uintptr_t old, uintptr_t size, uintptr_t flags, uintptr_t d,
                               original_function *original)
{
    if (unlikely(arena_in(flags)))
        return rallocx_in_arena(old, size, flags, d, original);
    return hook_sampled_realloc(old, size, flags, d, original);
}

static bool is_named(const char *name, const char *wanted)
{
    size_t length = strlen(wanted);
    return strncmp(name, wanted, length) == 0 && !name[length];
}

static bool has_mib_of(const struct call *call, union mallctl_hook hook, const char *name)
{
    const size_t *given = (const size_t *)call->arguments[0];
    size_t mib[LONGEST_MIB], length = arenas_find_mib(hook, name, mib);
    return length && length == call->arguments[1] && given[0] == mib[0] &&
           given[length - 1] == mib[length - 1];
}

// Returns the number of the arena whose blocks the call discards, or 0.
static uint32_t arena_to_reset(const struct call *call, union mallctl_hook hook)
{
    static const char start[] = "arena.";
    const char *name = (const char *)call->arguments[0];
    size_t index = MOST_ARENAS;
    if (hook.is_by_mib) {
        if (call->arguments[1] == LONGEST_MIB && !call->arguments[2] && !call->arguments[4] &&
            (has_mib_of(call, hook, "arena.0.reset") || has_mib_of(call, hook, "arena.0.destroy")))
            index = ((const size_t *)call->arguments[0])[1];
    } else if (strncmp(name, start, sizeof start - 1) == 0) {
        size_t number = 0;
        for (name += sizeof start - 1; *name >= '0' && *name <= '9' && number < MOST_ARENAS; name++)
            number = number * 10 + (size_t)(*name - '0');
        index = is_named(name, ".reset") || is_named(name, ".destroy") ? number : index;
    }
    return index < MOST_ARENAS ? (uint32_t)index + 1 : 0;
}

static bool sets_thread_arena(const struct call *call, union mallctl_hook hook)
{
    if (hook.is_by_mib)
        return call->arguments[1] == 2 && call->arguments[4] && has_mib_of(call, hook, "thread.arena");
    return call->arguments[3] && is_named((const char *)call->arguments[0], "thread.arena");
}

static void set_thread_arena(uint64_t session_id, uint32_t number)
{
    struct recorder *recorder = thread_reenter(THIS_FRAME(), session_id);
    if (recorder) {
        recorder->thread->arena = number;
        recorder->watches_arena = true;
        thread_leave(recorder);
    }
}

static void record_word(uint64_t session_id, enum wire_kind kind, uint64_t word)
{
    struct recorder *recorder = thread_reenter(THIS_FRAME(), session_id);
    if (recorder) {
        record_release(recorder->thread, recorder, THIS_FRAME(), kind, word);
        thread_leave(recorder);
    }
}

// The thread is not marked busy, since a control may run the program's extent hooks. Our own questions take
// no lock that the program's call does not.
void hook_mallctl(struct call *call)
{
    union mallctl_hook hook = {.datum = call->datum};
    struct recorder *recorder = call->arguments[0] ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return;
    uint64_t session_id = recorder->session_id;
    thread_leave(recorder);
    uint32_t reset = arena_to_reset(call, hook);
    if (!reset && !sets_thread_arena(call, hook))
        return;
    if (reset)
        record_word(session_id, WIRE_ARENA_RESET_BEGIN, reset);
    if ((int)call_original(call) != 0)
        return;
    if (reset)
        record_word(session_id, WIRE_ARENA_RESET, reset);
    else
        set_thread_arena(session_id, arenas_ask((uintptr_t)call->original, hook));
}
