#include "reader/record/rss/process_info.h"

#include "share/linux/memory_limits.h"

#include <inttypes.h>
#include <string.h>

static long inner_id(pid_t id)
{
    AUTO_FREE char *status = proc_read(id, "status", NULL);
    return proc_status_number(status, "NSpid");
}

void process_info_reset(struct process_info *process, pid_t pid)
{
    long inner = inner_id(pid);
    id_map_deinit(&process->outer_tids);
    *process = (struct process_info){pid, inner > 0 ? (pid_t)inner : pid};
}

static uint64_t rss_of(pid_t id)
{
    AUTO_FREE char *sizes = proc_read(id, "statm", NULL);
    const char *second = sizes ? strchr(sizes, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * (uint64_t)getpagesize() : 0;
}

uint64_t process_info_rss(struct process_info *process)
{
    uint64_t rss = rss_of(process->pid);
    process->may_rescan = true;
    return rss ? rss : rss_of(proc_live_thread(process->pid));
}

static uint32_t outer_tid(struct process_info *process, uint64_t tid)
{
    if (id_map_find(&process->outer_tids, tid) == ID_NONE && process->may_rescan) {
        AUTO_FREE thread_list threads = {0};
        process->may_rescan = false;
        id_map_clear(&process->outer_tids);
        proc_list_threads(process->pid, &threads);
        vector_for_each(outer, &threads)
            id_map_intern(&process->outer_tids, (uint64_t)inner_id(*outer), (uint32_t)*outer);
    }
    return id_map_find(&process->outer_tids, tid);
}

uint64_t process_info_inner_tid(const struct process_info *process, pid_t tid)
{
    long inner = process->inner_pid != process->pid ? inner_id(tid) : tid;
    return (uint64_t)(inner > 0 ? inner : tid);
}

char *process_info_thread_name(struct process_info *process, uint64_t tid)
{
    size_t size = 0;
    AUTO_FREE char *file = must_asprintf("task/%" PRIu64 "/comm",
                                         process->inner_pid != process->pid ? outer_tid(process, tid) : tid);
    char *name = proc_read(process->pid, file, &size);
    if (name && size)
        name[size - 1] = '\0';
    return name;
}

bool reader_is_too_large(void)
{
    static uint64_t allowance;
    if (!allowance)
        allowance = memory_limits_of(getpid()).total / 4;
    return rss_of(getpid()) > allowance;
}
