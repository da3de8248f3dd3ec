#include "preload/runtimes/visitors.h"

#include "preload/system.h"

void visitors_wait(const struct recorder *own)
{
    // A signal handler may have left a visit by longjmp.
    int patience_ms = 1000;
    struct session *session = own->session;
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < MINIMUM(atomic_load(&session->recorder_count), WIRE_MAX_STREAMS); i++) {
        const struct recorder *other = session->slots[i].recorder;
        while (other && other != own && atomic_load(&other->is_visiting) && patience_ms-- > 0)
            system_wait(NULL, 1);
    }
}
