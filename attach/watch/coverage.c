#include "attach/watch/coverage.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/record/attaching.h"
#include "attach/record/handshake_queue.h"
#include "attach/record/summary.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    // By this age a program has usually left its loader.
    SETTLED_US = 30000,
    // By this age a recorded process's child has asked to be recorded, or has called exec, if it is going to.
    CHILD_SETTLED_US = 1000000,
    // During an attach, no other process is found. One that asks for us cuts the wait short.
    FIRST_TIMEOUT_US = 500000,
    LATER_TIMEOUT_US = 1000000,
    USUAL_RESTART_US = 5000000,
    FIRST_PAUSE_US = 100000,
    LONGEST_PAUSE_US = 300000000,
    LONGEST_PAUSE_FOR_DISK_US = 5000000,
    // Further tries, of all processes together, take at most this small a share of our time.
    QUICK_TRIES = 2,
    REST_FACTOR = 10,
    // A recording that has lasted so long makes up for the failures before it.
    HEALTHY_US = 60000000,
};

static struct recording_set *set_of(const struct coverage *coverage)
{
    return &coverage->supervisor->set;
}

static void announce(struct coverage *coverage, struct recording *recording)
{
    console_say("attached to %d (%s), recording to %s", recording->target.pid, recording->target.name,
                recording->output.path);
    recording->is_announced = true;
    coverage->said_waiting = false;
}

static struct process *process_of(const struct coverage *coverage, const struct recording *recording)
{
    struct process *process = processes_find(coverage->processes, recording->target.pid);
    return process && process->start_ticks == recording->ending.start_time ? process : NULL;
}

static struct churn *churn_of(struct coverage *coverage, const struct process *process)
{
    return !process || process->has_selected_parent ? &coverage->children : &coverage->others;
}

static uint64_t age_to_log(struct coverage *coverage, const struct recording *recording)
{
    const struct churn *churn = churn_of(coverage, process_of(coverage, recording));
    return MAXIMUM(churn_age_to_log(churn, recording->target.name),
                   churn_age_to_log(churn, recording->parents_name));
}

static void note_start(void *context, struct recording *recording)
{
    struct coverage *coverage = context;
    struct process *process = process_of(coverage, recording);
    coverage->health.attached_total++;
    recording->timeout_us = LATER_TIMEOUT_US;
    if (process)
        process->is_recorded = process->is_kept = true;
    if ((process ? process_age_us(process, monotonic_us()) : 0) >= age_to_log(coverage, recording))
        announce(coverage, recording);
}

static void announce_late(struct coverage *coverage, uint64_t now)
{
    vector_for_each(each, &set_of(coverage)->recordings) {
        struct recording *recording = *each;
        if (recording->is_announced || recording->state != RECORDING_ACTIVE)
            continue;
        const struct process *process = process_of(coverage, recording);
        if (process && process_age_us(process, now) >= age_to_log(coverage, recording))
            announce(coverage, recording);
    }
}

static void pause_tries(struct process *process, bool is_for_disk)
{
    uint64_t pause_us = (uint64_t)FIRST_PAUSE_US << MINIMUM(process->failures, 20);
    process->failures++;
    process->next_try_us =
        monotonic_us() + MINIMUM(pause_us, is_for_disk ? LONGEST_PAUSE_FOR_DISK_US : LONGEST_PAUSE_US);
}

// A script's children are charged to the script too, since they have its name when they ask to be recorded.
static void note_life(struct coverage *coverage, const struct recording *recording,
                      const struct process *process)
{
    uint64_t end_us = recording->finish_asked_us ? recording->finish_asked_us : monotonic_us();
    uint64_t life_us = process ? process_age_us(process, end_us) : recording->totals.elapsed_us;
    bool is_command = (recording->is_descendant && !recording->is_forked) || recording->ends_at_exec ||
                      recording->reason == END_EXEC ||
                      (process && process->has_selected_parent && process->has_execed);
    const char *name = recording->target.name;
    churn_note_end(churn_of(coverage, process), name, life_us, is_command);
    if (*recording->parents_name && !text_equal(recording->parents_name, name))
        churn_note_end(churn_of(coverage, process), recording->parents_name, life_us, is_command);
}

static void note_end(void *context, struct recording *recording)
{
    struct coverage *coverage = context;
    struct process *process = process_of(coverage, recording);
    bool is_published = recording->output.fd < 0, is_killed = recording->reason == END_OOM_KILLED;
    bool has_ended = recording->reason == END_EXITED || recording->reason == END_SIGNALLED;
    if (is_published && is_killed && !recording->is_announced)
        announce(coverage, recording);
    if (recording->is_announced)
        summary_log(recording, &set_of(coverage)->setup->options);
    if (coverage->supervisor->stopping)
        return;
    if (has_ended || recording->reason == END_EXEC)
        note_life(coverage, recording, process);
    if (!process)
        return;
    if (!process->has_selected_parent) {
        coverage->restart_until_us = monotonic_us() + USUAL_RESTART_US;
        coverage->processes->next_scan_us = 0;
    }
    process->is_recorded = false;
    process->is_kept &= !recording->ends_at_exec;
    process->next_look_us = 0;
    if (recording->totals.elapsed_us > HEALTHY_US) {
        process->failures = 0;
        process->said_refusal = false;
    }
    pause_tries(process, recording->reason == END_WRITE_FAILED);
}

// Under --name alone, a child that becomes another program leaves the service.
static bool wants_program(const struct coverage *coverage, const struct process *child, const char *path)
{
    const struct process *parent = processes_find(coverage->processes, child->parent);
    return processes_contain(coverage->processes, child) ||
           (parent && processes_contain(coverage->processes, parent)) ||
           selection_has_name(&coverage->processes->selection, path_file_name(path), 0);
}

static enum admission admit(void *context, const struct peer *peer, const struct recording *origin)
{
    struct coverage *coverage = context;
    const struct library_request *request = &peer->request;
    bool is_child = !origin || origin->target.pid != peer->pid;
    if (request->kind != REQUEST_FORK && request->kind != REQUEST_EXEC && request->kind != REQUEST_START)
        return ADMITTED;
    struct process *process = processes_get(coverage->processes, peer->pid);
    const struct process *ancestor = origin ? process_of(coverage, origin) : NULL;
    if (!process || request->kind == REQUEST_START)
        return ADMITTED;
    // Its parent may have ended already.
    process->is_in_tree |= ancestor && ancestor->is_in_tree;
    process->has_selected_parent |= is_child;
    bool is_new =
        is_child || (origin->is_forked && process_age_us(process, monotonic_us()) < CHILD_SETTLED_US);
    if (request->kind == REQUEST_EXEC &&
        (program_is_memattach(request->path) || (is_new && !wants_program(coverage, process, request->path))))
        return NOT_WANTED;
    return is_child && origin && churn_age_to_record(&coverage->children, origin->target.name) ? POSTPONED
                                                                                               : ADMITTED;
}

void coverage_init(struct coverage *coverage, struct supervisor *supervisor, struct processes *processes)
{
    *coverage = (struct coverage){supervisor, processes,
                                  .health.keep_bytes = supervisor->set.setup->options.watch.keep_bytes};
    supervisor->set.watcher = (struct watcher){coverage, admit, note_start, note_end};
}

static ino_t program_of(pid_t pid)
{
    AUTO_CLOSE int program = proc_open(pid, "exe", O_PATH);
    struct stat status;
    return fstat(program, &status) == 0 ? status.st_ino : 0;
}

// A program that has only just started may fail once for that reason alone, so the first failure is not
// logged.
static void note_refusal(struct coverage *coverage, struct process *process, const struct error *error)
{
    uint64_t age_us = process_age_us(process, monotonic_us());
    pause_tries(process, error->code == API_CANNOT_WRITE);
    process->refused_program = program_of(process->pid);
    if (process->said_refusal || process->failures < QUICK_TRIES || !proc_live_thread(process->pid) ||
        age_us < churn_age_to_log(churn_of(coverage, process), process->name))
        return;
    process->said_refusal = true;
    coverage->health.refused_total++;
    console_say("%s (the watch goes on, and will try again)", error->text);
    // Nobody sees its end, so it counts as short-lived if it is young now.
    if (process->has_selected_parent && process->has_execed)
        churn_note_end(churn_of(coverage, process), process->name, age_us, true);
}

// A wrapper that was refused may have become the service's program.
static void forgive_execs(struct coverage *coverage, uint64_t now)
{
    enum { REST_EACH_US = 20000 };
    uint64_t rest_us = 0;
    if (now < coverage->next_forgiving_us)
        return;
    vector_for_each(process, &coverage->processes->list) {
        if (!process->refused_program || process->is_recorded)
            continue;
        ino_t program = program_of(process->pid);
        rest_us += REST_EACH_US;
        if (program && program != process->refused_program) {
            process->refused_program = 0;
            process->failures = 0;
            process->next_try_us = 0;
            process->said_refusal = false;
        }
    }
    coverage->next_forgiving_us = now + rest_us;
}

static bool is_due(struct coverage *coverage, const struct process *process, uint64_t now)
{
    if (process->is_recorded || now < process->next_try_us ||
        !processes_select(coverage->processes, process) ||
        (process->failures >= QUICK_TRIES && now < coverage->next_retry_us))
        return false;
    const struct process *parent = processes_find(coverage->processes, process->parent);
    uint64_t least_us = parent && parent->is_recorded ? CHILD_SETTLED_US : SETTLED_US;
    return process_age_us(process, now) >=
           MAXIMUM(least_us, churn_age_to_record(churn_of(coverage, process), process->name));
}

// Of those that have failed least, the youngest comes first. So a parent is hooked after its children, and
// its forks do not wait while we attach to those.
static struct process *next_due(struct coverage *coverage, uint64_t now)
{
    struct process *best = NULL;
    vector_for_each(process, &coverage->processes->list) {
        if (is_due(coverage, process, now) &&
            (!best || process->failures < best->failures ||
             (process->failures == best->failures && process->start_ticks >= best->start_ticks)))
            best = process;
    }
    return best;
}

static void try_to_attach(struct coverage *coverage, pid_t pid, uint64_t now)
{
    enum { LONGEST_WAIT_US = 10000000 };
    struct supervisor *supervisor = coverage->supervisor;
    struct error error = {.code = API_FAILED};
    struct process *process = processes_get(coverage->processes, pid);
    if (!process) {
        processes_find(coverage->processes, pid)->next_try_us = now + CHILD_SETTLED_US;
        return;
    }
    if (!is_due(coverage, process, now))
        return;
    if (recording_set_find(&supervisor->set, pid) || handshake_queue_has(&supervisor->set, pid) ||
        !process_is_attachable(process)) {
        process->next_try_us =
            now + MINIMUM(MAXIMUM(process_age_us(process, now) / 8, SETTLED_US), LONGEST_WAIT_US);
        return;
    }
    if (attach_for_watch(&supervisor->set, &supervisor->listener, pid,
                         process->failures < QUICK_TRIES ? FIRST_TIMEOUT_US : LATER_TIMEOUT_US, &error)) {
        process->refused_program = 0;
        return;
    }
    if (process->failures >= QUICK_TRIES)
        coverage->next_retry_us = now + (monotonic_us() - now) * REST_FACTOR;
    if (!signals_cancel_pending())
        note_refusal(coverage, process, &error);
}

// A process that has ended stays in the table until its parent has reaped it.
static bool has_selected(const struct coverage *coverage)
{
    vector_for_each(process, &coverage->processes->list) {
        if (processes_select(coverage->processes, process) && proc_live_thread(process->pid))
            return true;
    }
    return false;
}

// Returns false if no process can come any more.
static bool wait_for_service(struct coverage *coverage)
{
    const struct selection *selection = &coverage->processes->selection;
    if (coverage->said_waiting || has_selected(coverage))
        return true;
    coverage->said_waiting = true;
    bool may_come = watch_options_selector_count(&selection->options->watch);
    if (may_come)
        console_say("waiting for a process of %s", selection->text);
    return may_come;
}

bool coverage_tick(struct coverage *coverage)
{
    const struct recording_set *set = set_of(coverage);
    bool is_waiting = !set->recordings.count && !set->handshakes.count;
    bool has_scanned =
        processes_scan(coverage->processes, is_waiting || monotonic_us() < coverage->restart_until_us);
    if (!has_scanned && !coverage->has_more)
        return true;
    uint64_t now = monotonic_us();
    coverage->health.recorded = 0;
    vector_for_each(recording, &set->recordings)
        coverage->health.recorded += (*recording)->state == RECORDING_ACTIVE;
    announce_late(coverage, now);
    forgive_execs(coverage, now);
    const struct process *due = next_due(coverage, now);
    coverage->has_more = due != NULL;
    if (due)
        try_to_attach(coverage, due->pid, now);
    return due || !is_waiting || !has_scanned || wait_for_service(coverage);
}
