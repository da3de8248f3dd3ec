// A pool's functions call one another, and may leave by longjmp. So nested hooks are not suppressed. Instead,
// the outer hook checks afterwards what the inner ones recorded in the thread's `pools`, where addresses are
// tagged with the source. `destroyed_pool` becomes 0 if a block is allocated in that pool.
#include "preload/hooks/pools.h"

#include "preload/events/record.h"
#include "preload/hooks/api.h"

static uintptr_t argument(const struct call *call, unsigned position, bool is_32_bits)
{
    uintptr_t value = position ? call->arguments[position - 1] : 0;
    return is_32_bits ? (uint32_t)value : value;
}

static uint64_t size_in(const struct call *call, union pool_hook hook)
{
    uint64_t size = hook.size_at ? argument(call, hook.size_at, hook.size_is_32_bits) : hook.fixed_size;
    uint64_t count = hook.count_at ? argument(call, hook.count_at, hook.count_is_32_bits) : 1;
    return __builtin_mul_overflow(size, count, &size) ? UINT64_MAX : size;
}

static uintptr_t pool_in(const struct call *call, union pool_hook hook)
{
    uintptr_t pool = argument(call, hook.pool_at, false);
    return pool ? pool : NAMELESS_POOL;
}

static struct layer layer_of(union pool_hook hook)
{
    return (struct layer){hook.source, hook.number};
}

static uint64_t tagged(union pool_hook hook, uintptr_t address)
{
    return wire_tag(hook.source, 0, address);
}

// Every branch writes exactly one record, by which the reader counts the call.
static void record_outcome(struct recorder *recorder, uintptr_t frame, const struct call *call,
                           union pool_hook hook)
{
    struct inner_pool_calls *inner = &recorder->thread->pools;
    struct layer layer = layer_of(hook);
    struct new_block block = {call->result, size_in(call, hook)};
    uintptr_t old = argument(call, hook.block_at, false);
    bool old_is_live = old && inner->freed != tagged(hook, old);
    bool is_new = block.address && inner->made != tagged(hook, block.address);
    if (is_new) {
        block.stack = record_stack_for(recorder, frame, old, block.size);
        block.pool = hook.can_be_reset && (hook.pool_at || !old) ? pool_in(call, hook) : 0;
    }
    if (is_new && old_is_live)
        record_resize(recorder, layer, old, &block);
    else if (is_new && (block.stack != STACK_NOT_WANTED || sampling_is_on()))
        record_allocation(recorder, layer, &block);
    else if (old_is_live && (block.address ? block.address != old : !block.size))
        record_free(recorder, layer, old);
    else
        record_hit(recorder, layer);

    inner->made = tagged(hook, block.address);
    if (old && (block.address || !block.size))
        inner->freed = tagged(hook, old);
    if (block.pool && inner->destroyed_pool == tagged(hook, block.pool))
        inner->destroyed_pool = 0;
}

// The next two functions leave the hook during the call. They return the recorder with which they entered
// again, or NULL.
static struct recorder *allocate(struct recorder *recorder, uintptr_t frame, struct call *call,
                                 union pool_hook hook)
{
    struct inner_pool_calls *inner = &recorder->thread->pools;
    uint64_t session_id = recorder->session_id;
    uintptr_t old = argument(call, hook.block_at, false);
    if (old) {
        record_resize_begin(recorder, layer_of(hook), old);
        inner->freed = 0;
    }
    inner->made = 0;
    thread_leave(recorder);
    call_original(call);
    if ((recorder = thread_reenter(frame, session_id)))
        record_outcome(recorder, frame, call, hook);
    return recorder;
}

// The reset is recorded before the call, since another thread may get the pool's address during it. It is
// recorded again if the pool's cleanup functions allocated from it.
static struct recorder *destroy(struct recorder *recorder, uintptr_t frame, struct call *call,
                                union pool_hook hook)
{
    struct inner_pool_calls *inner = &recorder->thread->pools;
    uint64_t session_id = recorder->session_id, outer = inner->destroyed_pool;
    uintptr_t pool = pool_in(call, hook);
    record_reset(recorder, layer_of(hook), pool);
    inner->destroyed_pool = tagged(hook, pool);
    thread_leave(recorder);
    call_original(call);
    bool has_grown = !inner->destroyed_pool;
    inner->destroyed_pool = outer;
    recorder = has_grown ? thread_reenter(frame, session_id) : NULL;
    if (recorder)
        record_reset(recorder, (struct layer){hook.source}, pool);
    return recorder;
}

void hook_pool(struct call *call)
{
    union pool_hook hook = {.datum = call->datum};
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    uintptr_t block = argument(call, hook.block_at, false);
    // A thread that was delayed in an earlier session's thunk may name a pool that this session lacks.
    if ((uint32_t)hook.source - FIRST_POOL_SOURCE >= recorder->session->settings.pools.count) {
        channel_count_lost_event(recorder->stream.channel);
    } else if (hook.action <= POOL_REALLOC) {
        recorder = allocate(recorder, THIS_FRAME(), call, hook);
    } else if (hook.action == POOL_DESTROY) {
        recorder = destroy(recorder, THIS_FRAME(), call, hook);
    } else if (hook.action == POOL_RESET) {
        record_reset(recorder, layer_of(hook), pool_in(call, hook));
    } else if (block) {
        record_free(recorder, layer_of(hook), block);
        recorder->thread->pools.freed = tagged(hook, block);
    } else {
        record_hit(recorder, layer_of(hook));
    }
    if (recorder)
        thread_leave(recorder);
}

void pools_begin(struct recorder *recorder)
{
    const struct pool_settings *pools = &recorder->session->settings.pools;
    for (uint32_t i = 0; i < pools->count; i++)
        record_text(recorder, WIRE_SOURCE, FIRST_POOL_SOURCE + i, pools->names[i]);
    api_forget_sources();
}
