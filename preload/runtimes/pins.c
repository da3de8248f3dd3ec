#include "preload/runtimes/pins.h"

#include "preload/base/system.h"

void pins_wait(const struct recorder *own)
{
    // A signal handler may have left by longjmp without unpinning.
    int timeout_ms = 1000;
    struct session *session = own->session;
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < session_recorder_count(session); i++) {
        const struct recorder *other = session->slots[i].recorder;
        while (other && other != own && atomic_load(&other->has_pinned_runtime) && timeout_ms-- > 0)
            system_wait(NULL, 1);
    }
}
