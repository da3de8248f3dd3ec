#include "reader/analysis/service/lives.h"

#include "share/util/hash.h"

#include <signal.h>

enum {
    // Workers may end this long after their master, and a stopping watch takes no longer over its processes.
    SHUTDOWN_US = 10000000,
    // Ends that are this close have one cause.
    TOGETHER_US = 2000000,
    // A watch may take this long to attach to a new process.
    ATTACH_US = 2000000,
    START_UP_US = 60000000,
    // The trace of an idle process may end this long before the present.
    LONGEST_SILENCE_US = 120000000,
};

// One recording of one process. All times are on the wall clock.
struct life {
    struct folded_process own;
    uint64_t born_us;
    uint32_t trace;
    bool is_folded, is_worker;
    bool is_resumed, goes_on; // an earlier recording has the same process, and a later one has
    bool is_being_recorded;
};

typedef VECTOR(struct life) life_list;

static bool has_process_ended(const struct life *life)
{
    uint64_t reason = life->own.end_reason;
    return life->own.has_end && (reason == END_EXITED || reason == END_SIGNALLED || reason == END_OOM_KILLED);
}

static int compare_pids(const void *first, const void *second)
{
    const struct life *a = first, *b = second;
    return a->own.pid != b->own.pid ? COMPARE(a->own.pid, b->own.pid)
                                    : COMPARE(a->own.from_wall_us, b->own.from_wall_us);
}

static int compare_starts(const void *first, const void *second)
{
    const struct life *a = first, *b = second;
    return a->own.from_wall_us != b->own.from_wall_us ? COMPARE(a->own.from_wall_us, b->own.from_wall_us)
                                                      : compare_pids(a, b);
}

static int compare_births(const void *first, const void *second)
{
    const struct life *a = first, *b = second;
    return a->born_us != b->born_us ? COMPARE(a->born_us, b->born_us) : compare_pids(a, b);
}

static bool continues(const struct life *earlier, const struct life *later)
{
    return earlier->own.pid == later->own.pid && earlier->own.start_ticks == later->own.start_ticks &&
           earlier->own.count == 1 && !has_process_ended(earlier);
}

// A row of many processes is taken for the last of them.
static void add_life(life_list *lives, struct folded_process process, uint32_t trace, bool is_folded)
{
    uint64_t age_us = process.count > 1 ? process.recorded_us / process.count
                                        : process.to_wall_us - process.from_wall_us + process.age_us;
    vector_push(lives, (struct life){process, process.to_wall_us - MINIMUM(age_us, process.to_wall_us), trace,
                                     is_folded});
}

static void add_lives(life_list *lives, const struct trace_facts *trace, uint32_t index)
{
    vector_for_each(process, &trace->overview.processes)
        add_life(lives, *process, index, true);
    if (!trace_is_folded(trace))
        add_life(lives,
                 (struct folded_process){.pid = trace->pid,
                                         .start_ticks = trace->overview.start_ticks,
                                         .age_us = trace->overview.age_us,
                                         .from_wall_us = trace->start_wall_us,
                                         .to_wall_us = trace->start_wall_us + trace->duration_us,
                                         .has_end = trace->has_end,
                                         .end_reason = trace->end_reason,
                                         .end_detail = trace->end_detail,
                                         .count = 1,
                                         .rss = trace->last_rss},
                 index, false);
}

static bool has_watch_stopped(const struct life *life)
{
    uint64_t reason = life->own.end_reason;
    return life->own.has_end &&
           (reason == END_DETACHED || reason == END_DURATION || reason == END_MEMATTACH_GONE);
}

// In a copy of a folder no file is being written. There, a trace without an end was still being written
// unless it has been silent for long, or a watch has stopped since.
static void find_running(life_list *lives, const struct profile *profile, uint64_t end_us)
{
    bool is_live = false;
    uint64_t stopped_us = end_us - MINIMUM(end_us, LONGEST_SILENCE_US);
    vector_for_each(life, lives) {
        is_live |= profile->traces.items[life->trace].is_being_written;
        stopped_us = has_watch_stopped(life) ? MAXIMUM(stopped_us, life->own.to_wall_us) : stopped_us;
    }
    vector_for_each(life, lives) {
        life->is_being_recorded = !life->own.has_end && !life->goes_on && !life->is_folded &&
                                  (is_live ? profile->traces.items[life->trace].is_being_written
                                           : life->own.to_wall_us >= stopped_us);
    }
}

// Lists the lives in the folder whose first trace is at `*next`, in order of the recordings' starts, and
// moves on to the next folder.
static life_list list_lives(const struct profile *profile, const struct query *query, uint32_t *next)
{
    const struct trace_facts *traces = profile->traces.items, *first = &traces[*next];
    life_list lives = {0};
    for (; *next < profile->traces.count && traces[*next].folder == first->folder &&
           traces[*next].is_base == first->is_base;
         ++*next) {
        if (first->folder)
            add_lives(&lives, &traces[*next], *next);
    }
    vector_sort(&lives, compare_pids);
    for (size_t i = 1; i < lives.count; i++) {
        struct life *earlier = &lives.items[i - 1], *later = &lives.items[i];
        earlier->goes_on = later->is_resumed = continues(earlier, later);
        later->born_us = later->is_resumed ? earlier->born_us : later->born_us;
    }
    vector_sort(&lives, compare_starts);
    find_running(&lives, profile, query->services[first->is_base].span.end_us);
    return lives;
}

void lives_mark_traces(struct profile *profile, const struct query *query)
{
    vector_for_each(trace, &profile->traces) {
        trace->is_left_behind = query_has_folder(query, trace->is_base) &&
                                trace->start_wall_us + trace->duration_us + SHUTDOWN_US <
                                    query->services[trace->is_base].span.end_us;
    }
    for (uint32_t next = 0; next < profile->traces.count;) {
        AUTO_FREE life_list lives = list_lives(profile, query, &next);
        vector_for_each(life, &lives) {
            struct trace_facts *trace = &profile->traces.items[life->trace];
            trace->is_resumed = life->is_resumed;
            trace->is_left_behind =
                !life->is_being_recorded &&
                (trace->is_left_behind || life->own.to_wall_us < vector_last(&lives)->own.from_wall_us);
        }
    }
}

struct history_search {
    struct profile *profile;
    struct clock_span span, window;
    bool has_several; // folders, or traces besides the folder
    life_list lives; // of one folder
    size_t first_gap; // that folder's first in the history
};

// The window's start belongs to the time before it, unless it is the recording's.
static bool is_in_window(const struct history_search *search, uint64_t time_us)
{
    return time_us > search->window.start_us && time_us <= search->window.end_us;
}

static uint64_t since_start(const struct history_search *search, uint64_t time_us)
{
    return time_us - MINIMUM(time_us, search->span.start_us);
}

static uint64_t recorded_until(const struct history_search *search, const struct life *life)
{
    return life->is_being_recorded ? search->span.end_us : life->own.to_wall_us;
}

static bool ran_side_by_side(const struct folded_process *row)
{
    return row->count > 1 && row->recorded_us / 3 * 2 > row->to_wall_us - row->from_wall_us;
}

// A worker is a process that an older one was running beside, to its end or nearly.
static void find_workers(struct history_search *search)
{
    uint64_t older_until_us = 0;
    vector_sort(&search->lives, compare_births);
    for (size_t first = 0, end = 0; first < search->lives.count; first = end) {
        struct life *lives = search->lives.items;
        uint64_t until_us = recorded_until(search, &lives[first]);
        for (end = first + 1;
             end < search->lives.count && lives[end].is_resumed && lives[end].own.pid == lives[first].own.pid;
             end++)
            until_us = recorded_until(search, &lives[end]);
        uint64_t life_us = until_us - MINIMUM(lives[first].born_us, until_us);
        for (size_t i = first; i < end; i++)
            lives[i].is_worker = ran_side_by_side(&lives[i].own) ||
                                 older_until_us + MINIMUM(life_us / 2, SHUTDOWN_US) >= until_us;
        older_until_us = MAXIMUM(older_until_us, until_us);
    }
}

// The lives must be in order of their starts.
static uint64_t next_birth(const struct history_search *search, uint64_t time_us)
{
    // A process's start is known only to a tick, and its end is seen a little late.
    enum { SLACK_US = 500000 };
    size_t low = 0, high = search->lives.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (search->lives.items[middle].born_us + SLACK_US < time_us)
            low = middle + 1;
        else
            high = middle;
    }
    while (low < search->lives.count && search->lives.items[low].own.to_wall_us <= time_us)
        low++;
    return low < search->lives.count ? MAXIMUM(search->lives.items[low].born_us, time_us) : 0;
}

static bool is_routine(const struct restart *restart)
{
    int detail = restart->detail;
    if (restart->cause == CAUSE_SIGNAL)
        return detail == SIGTERM || detail == SIGINT || detail == SIGQUIT || detail == SIGHUP ||
               detail == SIGPIPE;
    return restart->cause == CAUSE_UNSEEN || (restart->cause == CAUSE_EXIT && detail <= 0);
}

// Returns when the first watch after this recording began, or 0 if the recording was not the last one's.
static uint64_t watched_again_at(const struct history_search *search, const struct life *life)
{
    uint64_t end_us = since_start(search, life->own.to_wall_us),
             slack_us = life->own.has_end ? SHUTDOWN_US : LONGEST_SILENCE_US;
    for (size_t i = search->first_gap; i < search->profile->history.gaps.count; i++) {
        const struct service_gap *gap = &search->profile->history.gaps.items[i];
        if (gap->is_unwatched && gap->start_us >= end_us && gap->start_us <= end_us + slack_us)
            return search->span.start_us + gap->end_us;
    }
    return 0;
}

static void add_end(struct history_search *search, const struct life *life)
{
    struct history *history = &search->profile->history;
    const struct folded_process *process = &life->own;
    bool has_ended = has_process_ended(life);
    uint64_t time_us = has_ended ? process->to_wall_us : life->goes_on ? 0 : watched_again_at(search, life);
    struct trace_facts *trace = &search->profile->traces.items[life->trace];
    trace->is_past_start_up = life->goes_on || life->is_resumed || process->age_us > START_UP_US;
    if (!is_in_window(search, time_us))
        return;
    struct restart restart = {
        since_start(search, time_us),
        !has_ended                              ? CAUSE_UNSEEN
        : process->end_reason == END_OOM_KILLED ? CAUSE_OOM_KILL
        : process->end_reason == END_SIGNALLED  ? CAUSE_SIGNAL
                                                : CAUSE_EXIT,
        .is_worker = life->is_worker,
        .pid = process->pid,
        .age_us = process->to_wall_us - MINIMUM(life->born_us, process->to_wall_us),
        .rss = process->rss,
        .folder = search->has_several ? search->profile->traces.items[life->trace].folder : NULL,
        .repeats = process->count - 1,
        .next_us = since_start(search, next_birth(search, process->to_wall_us)),
        .trace = life->is_folded ? ID_NONE : life->trace};
    restart.detail = (int)(process->end_detail & 0xffff) - (restart.cause == CAUSE_EXIT);
    if (restart.is_worker && is_routine(&restart)) {
        history->worker_exits += process->count;
        return;
    }
    trace->is_past_start_up = true;
    vector_push(&history->restarts, restart);
}

static int compare_restarts(const void *first, const void *second)
{
    const struct restart *a = first, *b = second;
    return a->time_us != b->time_us ? COMPARE(a->time_us, b->time_us) : COMPARE(a->pid, b->pid);
}

// The kernel or systemd may kill all of a service's processes at once.
static void join_simultaneous(struct profile *profile)
{
    struct restart *restarts = profile->history.restarts.items;
    size_t kept = 0;
    vector_sort(&profile->history.restarts, compare_restarts);
    vector_for_each(restart, &profile->history.restarts) {
        struct restart *last = kept ? &restarts[kept - 1] : NULL;
        if (!last || last->repeats || restart->repeats || last->folder != restart->folder ||
            last->cause != restart->cause || last->detail != restart->detail ||
            restart->time_us > last->time_us + TOGETHER_US ||
            restart->age_us < restart->time_us - last->time_us || (!last->is_worker && !restart->is_worker)) {
            restarts[kept++] = *restart;
            continue;
        }
        struct restart joined = restart->rss > last->rss ? *restart : *last;
        joined.time_us = last->time_us;
        joined.next_us = restart->next_us;
        joined.others = last->others + restart->others + 1;
        joined.is_worker = last->is_worker && restart->is_worker;
        *last = joined;
    }
    profile->history.restarts.count = kept;
}

static void add_gap(struct history_search *search, uint64_t start_us, uint64_t end_us, bool is_unwatched)
{
    if (end_us > start_us)
        vector_push(&search->profile->history.gaps,
                    (struct service_gap){since_start(search, start_us), since_start(search, end_us),
                                         is_unwatched, !search->has_several});
}

static void find_gaps(struct history_search *search)
{
    uint64_t until_us = 0, detached_us = 0;
    vector_for_each(life, &search->lives) {
        uint64_t start_us = life->own.from_wall_us, born_us = MAXIMUM(life->born_us, until_us);
        if (until_us && start_us > until_us) {
            uint64_t unwatched_us = detached_us == until_us          ? until_us
                                    : born_us + ATTACH_US < start_us ? born_us
                                                                     : start_us;
            add_gap(search, until_us, unwatched_us, false);
            add_gap(search, unwatched_us, start_us, true);
        }
        until_us = MAXIMUM(until_us, recorded_until(search, life));
        if (!has_process_ended(life) && !(life->own.has_end && life->own.end_reason == END_EXEC))
            detached_us = MAXIMUM(detached_us, recorded_until(search, life));
    }
}

static int compare_gaps(const void *first, const void *second)
{
    return COMPARE(((const struct service_gap *)first)->start_us,
                   ((const struct service_gap *)second)->start_us);
}

static void keep_gaps_in_window(struct history_search *search)
{
    struct history *history = &search->profile->history;
    size_t kept = 0;
    vector_for_each(gap, &history->gaps) {
        if (gap->end_us > since_start(search, search->window.start_us) &&
            gap->start_us < since_start(search, search->window.end_us))
            history->gaps.items[kept++] = *gap;
    }
    history->gaps.count = kept;
    vector_sort(&history->gaps, compare_gaps);
}

static void count_processes(struct history_search *search)
{
    struct history *history = &search->profile->history;
    AUTO(id_map) counted = {0};
    vector_for_each(life, &search->lives) {
        if (recorded_until(search, life) <= search->window.start_us ||
            life->own.from_wall_us > search->window.end_us)
            continue;
        if (id_map_add(&counted, hash_pair(life->own.pid, life->born_us)))
            history->processes += life->own.count;
        if (!life->is_worker)
            history->main_trace = life->trace;
    }
}

void lives_find_history(struct profile *profile, const struct query *query)
{
    struct clock_span span = query->services[0].span;
    // The folder may have grown since it was listed.
    span.end_us = MAXIMUM(span.end_us, span.start_us + profile_end_us(profile, false));
    struct history_search search = {
        profile,
        span,
        {span.start_us + query->from_us, query->to_us ? span.start_us + query->to_us : span.end_us}};
    vector_for_each(trace, &profile->traces)
        search.has_several |= !trace->is_base && trace->folder != profile->traces.items[0].folder;
    for (uint32_t next = 0; next < profile->traces.count && !profile->traces.items[next].is_base;) {
        search.lives = list_lives(profile, query, &next);
        search.first_gap = profile->history.gaps.count;
        find_gaps(&search);
        find_workers(&search);
        vector_for_each(life, &search.lives)
            add_end(&search, life);
        count_processes(&search);
        vector_deinit(&search.lives);
    }
    join_simultaneous(profile);
    keep_gaps_in_window(&search);
    vector_for_each(gap, &profile->history.gaps) {
        if (gap->is_empty && gap->start_us >= profile->start_us)
            timeline_add_gap(&profile->timeline, gap->start_us - profile->start_us,
                             gap->end_us - profile->start_us);
    }
}
