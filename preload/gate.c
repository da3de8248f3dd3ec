#include "preload/gate.h"

#include "preload/system.h"

struct gate gate;

bool gate_is_in_vfork_child(void)
{
    long pid = gate.pid ? SYSCALL(getpid) : 0;
    return pid > 0 && pid != gate.pid;
}

int gate_init(void)
{
    return (int)SYSCALL(madvise, &gate, sizeof gate, MADV_WIPEONFORK);
}

void gate_open(uint64_t session_id, struct session *session, struct channel *channel)
{
    gate.session = session;
    gate.channel = channel;
    gate.clock = channel->clock;
    atomic_store_explicit(&gate.session_id, session_id, memory_order_release);
}

void gate_shut(struct channel *channel)
{
    if (gate.channel != channel)
        return;
    atomic_store(&gate.session_id, 0);
    if (channel->frees_itself || atomic_load(&channel->header->wants_memory))
        atomic_compare_exchange_strong(&gate.freeing, &(enum freeing){FREEING_NOT_DUE}, FREEING_DUE);
}

static void fail_at(struct channel *channel, enum wire_failure failure, uint64_t stamp)
{
    uint64_t never = 0;
    channel_count_lost_event(channel);
    if (atomic_compare_exchange_strong(&channel->header->failed_at, &never, stamp | 1))
        atomic_store_explicit(&channel->header->failure, failure, memory_order_release);
    gate_shut(channel);
}

void gate_fail(struct channel *channel, enum wire_failure failure)
{
    fail_at(channel, failure, wire_now(channel->clock));
}

void gate_fail_from_outside_at(enum wire_failure failure, uint64_t stamp)
{
    // Sequentially consistent: whoever frees the session has shut the gate, and then reads this count.
    atomic_fetch_add(&gate.outside_users, 1);
    if (atomic_load(&gate.session_id))
        fail_at(gate.channel, failure, stamp);
    atomic_fetch_sub(&gate.outside_users, 1);
}

void gate_fail_from_outside(enum wire_failure failure)
{
    if (gate_is_open())
        gate_fail_from_outside_at(failure, wire_now(gate.clock));
}

enum wire_failure gate_mapping_failure(void)
{
    return sandbox_objection(TO_MAP) ? WIRE_MAPPING_FORBIDDEN : WIRE_OUT_OF_RESOURCES;
}
