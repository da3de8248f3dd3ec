#include "attach/ptrace/tracing.h"

#include "attach/ptrace/poke.h"
#include "share/util/units.h"

#include <signal.h>

// Detaches from the stragglers that have stopped.
static void release_stragglers(struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        if ((*entry)->is_seized && !(*entry)->is_wanted && tracee_poll(*entry) != STOP_NONE)
            tracee_release(*entry);
    }
}

const struct tracee *tracing_stopped_thread(const struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        if (tracee_is_stopped(*entry))
            return *entry;
    }
    return NULL;
}

bool tracing_write_code(const struct tracing *tracing, uint64_t address, const void *bytes, size_t size)
{
    if (!tracing->stub.needs_poking && target_write(tracing->target, address, bytes, size))
        return true;
    const struct tracee *thread = tracing_stopped_thread(tracing);
    return thread && poke_code(tracing->target, thread->tid, address, bytes, size);
}

bool tracing_has_stragglers(const struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        if ((*entry)->is_seized && !(*entry)->is_wanted)
            return true;
    }
    return false;
}

// Returns false if no thread has stopped or ended in that time.
static bool await_sigchld(uint64_t duration_us)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return sigtimedwait(&child, NULL, &(struct timespec){0, (long)duration_us * 1000}) == SIGCHLD;
}

enum tracee_stop tracing_wait(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us)
{
    enum { LOOK_EVERY_US = 5000 };
    for (uint64_t now; tracee_poll(tracee) == STOP_NONE && (now = monotonic_us()) < deadline_us;) {
        release_stragglers(tracing);
        // A main thread that exits before the others is never reported.
        if (!await_sigchld(MINIMUM(deadline_us - now, LOOK_EVERY_US)) && thread_is_gone(tracee->tid))
            tracee->stop = STOP_GONE;
    }
    return tracee->stop;
}

void tracing_sleep(struct tracing *tracing, uint64_t duration_us)
{
    enum { LONGEST_US = 100000 };
    uint64_t now = monotonic_us(), deadline = now + duration_us;
    do {
        await_sigchld(MINIMUM(deadline - now, LONGEST_US));
        release_stragglers(tracing);
    } while ((now = monotonic_us()) < deadline);
}

bool tracing_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us)
{
    tracee->is_wanted = true;
    while (tracee->stop != STOP_ASKED && tracee->stop != STOP_GONE) {
        // The interrupt is repeated each time, because any other stop uses the request up.
        tracee_interrupt(tracee);
        if (tracee_is_stopped(tracee))
            tracee_resume(tracee, false);
        if (tracing_wait(tracing, tracee, deadline_us) == STOP_NONE)
            break;
    }
    return tracee->stop == STOP_ASKED;
}
