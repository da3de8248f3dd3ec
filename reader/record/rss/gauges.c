#include "reader/record/rss/gauges.h"

#include "machine.h"
#include "share/util/memory_limits.h"

#include <inttypes.h>
#include <string.h>

static long inner_id(pid_t id)
{
    AUTO_FREE char *status = proc_read(id, "status", NULL);
    return proc_status_number(status, "NSpid");
}

void gauges_init(struct gauges *gauges, pid_t pid)
{
    long inner = inner_id(pid);
    *gauges = (struct gauges){pid, inner > 0 ? (pid_t)inner : pid};
}

void gauges_deinit(struct gauges *gauges)
{
    id_map_deinit(&gauges->outer_tids);
}

static uint64_t rss_of(pid_t id)
{
    AUTO_FREE char *sizes = proc_read(id, "statm", NULL);
    const char *second = sizes ? strchr(sizes, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * MACHINE_PAGE_SIZE : 0;
}

uint64_t gauges_rss(struct gauges *gauges)
{
    uint64_t rss = rss_of(gauges->pid);
    gauges->may_rescan = true;
    return rss ? rss : rss_of(proc_live_thread(gauges->pid));
}

static uint32_t outer_tid(struct gauges *gauges, uint64_t tid)
{
    if (id_map_find(&gauges->outer_tids, tid) == ID_NONE && gauges->may_rescan) {
        thread_list threads = {0};
        gauges->may_rescan = false;
        id_map_clear(&gauges->outer_tids);
        proc_list_threads(gauges->pid, &threads);
        vector_for_each(outer, &threads)
            id_map_intern(&gauges->outer_tids, (uint64_t)inner_id(*outer), (uint32_t)*outer);
        vector_deinit(&threads);
    }
    return id_map_find(&gauges->outer_tids, tid);
}

uint64_t gauges_inner_tid(const struct gauges *gauges, pid_t tid)
{
    long inner = gauges->inner_pid != gauges->pid ? inner_id(tid) : tid;
    return (uint64_t)(inner > 0 ? inner : tid);
}

char *gauges_thread_name(struct gauges *gauges, uint64_t tid)
{
    size_t size = 0;
    AUTO_FREE char *file = must_asprintf("task/%" PRIu64 "/comm",
                                         gauges->inner_pid != gauges->pid ? outer_tid(gauges, tid) : tid);
    char *name = proc_read(gauges->pid, file, &size);
    if (name && size)
        name[size - 1] = '\0';
    return name;
}

bool gauges_reader_is_too_large(void)
{
    static uint64_t allowance;
    if (!allowance)
        allowance = memory_limits_of(getpid()).total / 4;
    return rss_of(getpid()) > allowance;
}
