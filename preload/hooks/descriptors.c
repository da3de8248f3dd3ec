#include "preload/hooks/descriptors.h"

#include "preload/gate.h"

void hook_dup(struct call *call)
{
    if (!gate_is_open())
        return;
    // Sequentially consistent: whoever frees the session has shut the gate, and then reads this count.
    atomic_fetch_add(&gate.outside_users, 1);
    // A vfork child has descriptors of its own.
    if (atomic_load(&gate.session_id) && channel_has_descriptor(gate.channel, (int)call->arguments[1]) &&
        !gate_is_in_vfork_child())
        channel_abandon_pipe(gate.channel);
    atomic_fetch_sub(&gate.outside_users, 1);
}
