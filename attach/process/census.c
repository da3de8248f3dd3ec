#include "attach/process/census.h"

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
struct census_look census_look_at(pid_t pid)
{
    struct census_look look = {0};
    proc_list_children(pid, &look.children);
    if (look.children.count)
        qsort(look.children.items, look.children.count, sizeof pid, compare_pids);
    look.reaped_faults = proc_stat_number(pid, REAPED_FAULTS_FIELD);
    return look;
}

void census_begin(struct census *census, pid_t pid)
{
    struct census_look look = census_look_at(pid);
    *census = (struct census){look.children, .reaped_faults = look.reaped_faults,
                              .may_get_orphans = look.children.count};
}

static bool is_known(struct census_facts facts, pid_t pid)
{
    return pid == getpid() || id_map_find(facts.known, (uint64_t)pid) != ID_NONE;
}

// A child that has ended may have done so before the recording, or before it had done anything.
static bool counts(const struct census *census, struct census_facts facts, pid_t child)
{
    if (!proc_stat_number(child, EXIT_SIGNAL_FIELD))
        return false;
    bool shares_memory = child_has_parents_memory(child);
    if (proc_live_thread(child))
        return !shares_memory;
    return !has(&census->children, child) && !facts.has_idle_children;
}

static bool has_lost_a_child(const struct census *census, const thread_list *children)
{
    vector_for_each(child, &census->children) {
        if (!has(children, *child))
            return true;
    }
    return false;
}

uint32_t census_take(struct census *census, struct census_look look, struct census_facts facts)
{
    thread_list unknown = {0};
    vector_for_each(child, &census->unknown)
        census->ended_unknown += !has(&look.children, *child) && !is_known(facts, *child);
    vector_for_each(child, &look.children) {
        if (!is_known(facts, *child) && (has(&census->unknown, *child) || counts(census, facts, *child)))
            vector_push(&unknown, *child);
    }
    if (look.reaped_faults - census->reaped_faults >= FEWEST_FAULTS && facts.activity == census->activity &&
        !census->may_get_orphans && !has_lost_a_child(census, &look.children))
        census->ended_unknown++;
    census_deinit(census);
    census->children = look.children;
    census->unknown = unknown;
    census->reaped_faults = look.reaped_faults;
    census->activity = facts.activity;
    // A reaper of orphans may inherit a recorded descendant, and reap it before the next look.
    census->may_get_orphans =
        look.children.count && facts.other_recordings > look.children.count - unknown.count;
    return census->ended_unknown + (uint32_t)unknown.count;
}

void census_deinit(struct census *census)
{
    vector_deinit(&census->children);
    vector_deinit(&census->unknown);
}
