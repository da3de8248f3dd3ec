#include "attach/process/child_count.h"

#include "share/util/text.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REAPED_FAULTS_FIELD = 11, EXIT_SIGNAL_FIELD = 38 };

// A snapshot's copy of the program is a child too. It has no exit signal, and fewer page faults than this.
// Any program takes more to start.
enum { FEWEST_FAULTS = 12 };

// Containers often deny kcmp.
bool child_has_parents_memory(pid_t child)
{
    AUTO_FREE char *status = proc_read(child, "status", NULL);
    pid_t parent = (pid_t)proc_status_number(status, "PPid");
    long order = syscall(SYS_kcmp, parent, child, KCMP_VM, 0, 0);
    if (order >= 0)
        return order == 0;
    AUTO_FREE char *its = proc_read(child, "statm", NULL);
    AUTO_FREE char *parents = proc_read(parent, "statm", NULL);
    return its && parents && text_equal(its, parents);
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static bool has(const thread_list *list, pid_t pid)
{
    return list->count && bsearch(&pid, list->items, list->count, sizeof pid, compare_pids);
}

// The faults are read last, so they include those of every child that the list no longer has.
struct child_look child_count_look(pid_t pid)
{
    struct child_look look = {0};
    proc_list_children(pid, &look.children);
    if (look.children.count)
        qsort(look.children.items, look.children.count, sizeof pid, compare_pids);
    look.reaped_faults = proc_stat_number(pid, REAPED_FAULTS_FIELD);
    return look;
}

void child_count_begin(struct child_count *count, pid_t pid)
{
    struct child_look look = child_count_look(pid);
    *count = (struct child_count){look.children, .reaped_faults = look.reaped_faults,
                                  .may_get_orphans = look.children.count};
}

static bool is_known(struct child_facts facts, pid_t pid)
{
    return pid == getpid() || id_map_find(facts.known, (uint64_t)pid) != ID_NONE;
}

// A child that has ended may have done so before the recording, or before it had done anything.
static bool counts(const struct child_count *count, struct child_facts facts, pid_t child)
{
    if (!proc_stat_number(child, EXIT_SIGNAL_FIELD))
        return false;
    bool shares_memory = child_has_parents_memory(child);
    if (proc_live_thread(child))
        return !shares_memory;
    return !has(&count->children, child) && !facts.has_idle_children;
}

static bool has_lost_a_child(const struct child_count *count, const thread_list *children)
{
    vector_for_each(child, &count->children) {
        if (!has(children, *child))
            return true;
    }
    return false;
}

uint32_t child_count_update(struct child_count *count, struct child_look look, struct child_facts facts)
{
    thread_list unknown = {0};
    vector_for_each(child, &count->unknown)
        count->ended_unknown += !has(&look.children, *child) && !is_known(facts, *child);
    vector_for_each(child, &look.children) {
        if (!is_known(facts, *child) && (has(&count->unknown, *child) || counts(count, facts, *child)))
            vector_push(&unknown, *child);
    }
    if (look.reaped_faults - count->reaped_faults >= FEWEST_FAULTS && facts.activity == count->activity &&
        !count->may_get_orphans && !has_lost_a_child(count, &look.children))
        count->ended_unknown++;
    child_count_deinit(count);
    count->children = look.children;
    count->unknown = unknown;
    count->reaped_faults = look.reaped_faults;
    count->activity = facts.activity;
    // A reaper of orphans may inherit a recorded descendant, and reap it before the next look.
    count->may_get_orphans =
        look.children.count && facts.other_recordings > look.children.count - unknown.count;
    return count->ended_unknown + (uint32_t)unknown.count;
}

void child_count_deinit(struct child_count *count)
{
    vector_deinit(&count->children);
    vector_deinit(&count->unknown);
}
