#include "attach/record/missed.h"

#include "attach/base/console.h"
#include "share/util/files.h"
#include "share/util/memory.h"

#include <poll.h>

void missed_read(struct missed *missed, int shared_memory)
{
    if (shared_memory >= 0 && !missed->is_final)
        pread_fully(shared_memory, missed->image, sizeof missed->image,
                    offsetof(struct wire_header, process_counts));
}

void missed_end_image(struct missed *missed, int shared_memory)
{
    missed_read(missed, shared_memory);
    for (enum process_count count = 0; count < PROCESS_COUNTS; count++) {
        missed->earlier_images[count] += missed->image[count];
        missed->image[count] = 0;
    }
}

static uint32_t library_total(const struct missed *missed, enum process_count count)
{
    return missed->earlier_images[count] + missed->image[count];
}

static enum missed_kind kind_of_children(const struct missed *missed)
{
    return missed->follows_forks ? MISSED_CHILDREN : MISSED_UNFOLLOWED_CHILDREN;
}

static uint32_t expected_forks(const struct missed *missed)
{
    return (uint32_t)MAXIMUM((int32_t)(library_total(missed, COUNT_FOLLOWED_FORKS) - missed->arrived_forks),
                             0);
}

static uint32_t total(const struct missed *missed, enum missed_kind kind)
{
    // The looks at /proc may overlook a child, so they cannot show that there was none.
    if (kind == MISSED_GO_CHILDREN)
        return missed->follows_forks && library_total(missed, COUNT_GO_MODULES);
    if (kind != kind_of_children(missed))
        return missed->own[kind];
    uint32_t unrecorded = library_total(missed, COUNT_UNRECORDED_CHILDREN);
    return MAXIMUM(missed->own[kind] + unrecorded - MINIMUM(missed->unwanted_children, unrecorded),
                   missed->unknown_children);
}

void missed_add_child(struct missed *missed)
{
    missed->own[kind_of_children(missed)]++;
}

// The library counts a child before it exists, so its counts are read after the look.
void missed_count_children(struct missed *missed, pid_t pid, int shared_memory, struct child_facts facts)
{
    struct child_look look = child_count_look(pid);
    missed_read(missed, shared_memory);
    facts.activity += (uint64_t)library_total(missed, COUNT_FOLLOWED_FORKS) +
                      library_total(missed, COUNT_UNRECORDED_CHILDREN) +
                      library_total(missed, COUNT_IDLE_CHILDREN);
    facts.has_idle_children = library_total(missed, COUNT_IDLE_CHILDREN) != 0;
    uint32_t unknown = child_count_update(&missed->child_count, look, facts);
    missed->unknown_children = unknown - MINIMUM(expected_forks(missed), unknown);
}

bool missed_expects_forks(const struct missed *missed)
{
    return expected_forks(missed) > 0;
}

void missed_tell(struct missed *missed, int reader, bool may_wait)
{
    for (enum missed_kind kind = 0; kind < MISSED_KINDS; kind++) {
        if (total(missed, kind) == missed->told[kind] ||
            (!may_wait && poll(&(struct pollfd){reader, POLLOUT}, 1, 0) != 1))
            continue;
        missed->told[kind] = total(missed, kind);
        control_send(reader, &(struct control_message){CONTROL_MISSED, kind, missed->told[kind]});
    }
}

void missed_print(const struct missed *missed)
{
    for (enum missed_kind kind = 0; kind < MISSED_KINDS; kind++) {
        AUTO_FREE char *text = missed_text(kind, total(missed, kind));
        if (total(missed, kind))
            console_say("%s%s", kind == MISSED_UNFOLLOWED_CHILDREN ? "" : "the trace is incomplete: ", text);
    }
}
