#include "reader/analysis/running/totals.h"

#include "reader/analysis/stacks/sites.h"
#include "share/util/files.h"
#include "share/util/hash.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <inttypes.h>

// systemd gives the rest of a service this long to stop.
enum { LONGEST_RESTART_US = 90000000 };
enum { LONGEST_FUNCTION = 160, LONGEST_FILE = 80 };
enum { MOST_UNUSED_STACKS = 1 << 15, UNUSED_STACKS_KEPT = 1 << 13 };
#define DROPPING_PAUSE_US ((uint64_t)3600000000)

// Returns the growth.
static uint64_t level_note_high(struct level *level)
{
    uint64_t rise = (uint64_t)MAXIMUM((int64_t)(level->bytes - level->high), 0);
    level->high += rise;
    level->growth += rise;
    return rise;
}

static void level_lower_high(struct level *level, uint64_t bytes)
{
    level->high -= MINIMUM(bytes, level->high);
}

void running_totals_init(struct running_totals *totals, int folder)
{
    *totals = (struct running_totals){folder};
    stack_table_init(&totals->table);
}

static void process_deinit(struct running_process *process)
{
    followed_trace_free(process->trace);
    stack_ids_deinit(&process->ids);
}

void running_totals_deinit(struct running_totals *totals)
{
    vector_for_each(process, &totals->processes)
        process_deinit(process);
    vector_for_each(site, &totals->sites)
        free(site->name);
    id_map_deinit(&totals->serials);
    stack_table_deinit(&totals->table);
    vector_deinit(&totals->processes);
    vector_deinit(&totals->stacks);
    vector_deinit(&totals->stack_indexes);
    vector_deinit(&totals->sites);
}

// Returns false if the file is to be tried again, since it may not have its header yet.
static bool begin_to_follow(struct running_totals *totals, const struct folder_name *name)
{
    AUTO_CLOSE int fd = folder_open(totals->folder, name);
    if (fd < 0)
        return false;
    if (!totals->has_listed && !folder_file_is_being_written(fd)) {
        AUTO_CLOSE int again = folder_open(totals->folder, name);
        return same_file(fd, again) && lseek(fd, 0, SEEK_END) > 0;
    }
    struct followed_trace *trace = followed_trace_new(take_fd(&fd), NULL);
    if (trace)
        vector_push(&totals->processes, (struct running_process){*name, trace});
    return trace != NULL;
}

struct listing {
    struct running_totals *totals;
    struct id_map serials;
};

static void visit_name(void *context, const struct folder_name *name)
{
    struct listing *listing = context;
    if (name->kind == FOLDER_RECORDING && id_map_find(&listing->totals->serials, name->serial) == ID_NONE &&
        begin_to_follow(listing->totals, name))
        id_map_add(&listing->totals->serials, name->serial);
    if (name->kind == FOLDER_RECORDING && id_map_find(&listing->totals->serials, name->serial) != ID_NONE)
        id_map_add(&listing->serials, name->serial);
}

static bool find_new_processes(struct running_totals *totals)
{
    struct listing listing = {totals};
    if (!folder_visit_names(totals->folder, visit_name, &listing)) {
        id_map_deinit(&listing.serials);
        return false;
    }
    // A name that is renamed over may be missed by a listing.
    vector_for_each(process, &totals->processes)
        id_map_add(&listing.serials, process->name.serial);
    id_map_deinit(&totals->serials);
    totals->serials = listing.serials;
    return totals->has_listed = true;
}

// The result is valid until the next call.
static struct running_stack *running_stack_of(struct running_totals *totals, const struct profile *source,
                                              struct stack_ids *ids, uint32_t source_stack)
{
    uint32_t stack = source_stack < ids->of_stacks.count ? ids->of_stacks.items[source_stack] : 0;
    stack = stack ?: stack_table_add(&totals->table, source, ids, source_stack);
    while (totals->stack_indexes.count <= stack)
        vector_push(&totals->stack_indexes, 0);
    if (!totals->stack_indexes.items[stack]) {
        vector_push(&totals->stacks, (struct running_stack){stack, ID_NONE});
        totals->stack_indexes.items[stack] = (uint32_t)totals->stacks.count;
        totals->table.has_changed = true;
    }
    return &totals->stacks.items[totals->stack_indexes.items[stack] - 1];
}

static struct running_stack *stack_of_bucket(struct running_totals *totals, struct running_process *process,
                                             size_t bucket)
{
    return running_stack_of(totals, &process->trace->definitions, &process->ids,
                            process->trace->input.buckets.items[bucket].stack);
}

// Moves the new allocations and lost events from the process into the totals.
static void read_appended(struct running_totals *totals, struct running_process *process)
{
    struct followed_trace *trace = process->trace;
    if (!followed_trace_advance(trace))
        return;
    if (trace->has_new_symbols)
        stack_table_add_symbols(&totals->table, &trace->definitions, &process->ids);
    trace->has_new_symbols = false;
    for (size_t bucket = 0; bucket < trace->sums.count; bucket++) {
        struct stack_sums *own = &trace->sums.items[bucket];
        if (!(own->allocations | own->allocated_bytes))
            continue;
        struct stack_sums *sums = &stack_of_bucket(totals, process, bucket)->sums;
        sums->allocations += own->allocations;
        sums->allocated_bytes += own->allocated_bytes;
        own->allocations = own->allocated_bytes = 0;
    }
    totals->lost_events +=
        trace->metrics.lost_events - MINIMUM(process->lost_events, trace->metrics.lost_events);
    process->lost_events = MAXIMUM(process->lost_events, trace->metrics.lost_events);
    totals->sample_interval = trace->input.facts->sample_interval;
}

// A file that is no longer being written has either ended, or been replaced by a coarser one.
static void follow(struct running_totals *totals, struct running_process *process)
{
    for (;;) {
        bool is_being_written = folder_file_is_being_written(process->trace->fd);
        read_appended(totals, process);
        process->has_ended = process->trace->input.facts->has_end;
        if (is_being_written || process->has_ended)
            return;
        AUTO_CLOSE int fd = folder_open(totals->folder, &process->name);
        struct followed_trace *coarser = fd < 0 || same_file(fd, process->trace->fd)
                                             ? NULL
                                             : followed_trace_new(take_fd(&fd), process->trace);
        process->has_ended = !coarser;
        if (!coarser)
            return;
        process_deinit(process);
        process->trace = coarser;
    }
}

// Returns a printable copy of at most about `most` bytes.
static char *shortened(const char *text, size_t most)
{
    char *printable = text_printable(text);
    if (strlen(printable) <= most)
        return printable;
    for (most -= strlen("..."); (printable[most] & 0xc0) == 0x80;)
        most--;
    memcpy(printable + most, "...", sizeof "...");
    return printable;
}

// The name leaves out the file's folder, which may change with each release.
static char *site_name(const struct profile *profile, const struct location *location)
{
    AUTO_FREE char *function = shortened(profile_text(profile, location->name), LONGEST_FUNCTION);
    AUTO_FREE char *file = shortened(path_file_name(profile_text(profile, location->file)), LONGEST_FILE);
    return location->file ? must_asprintf("%s (%s:%" PRIu32 ")", function, file, location->line)
                          : must_strdup(function);
}

static uint32_t site_index(struct running_totals *totals, struct id_map *indexes, char *name)
{
    uint64_t key = hash_bytes(0, name, strlen(name));
    uint32_t index = id_map_intern(indexes, key, (uint32_t)totals->sites.count);
    if (index == totals->sites.count)
        vector_push(&totals->sites, (struct running_site){name, key});
    else
        free(name);
    return index;
}

static void remove_unused_sites(struct running_totals *totals)
{
    AUTO_FREE uint32_t *numbers = must_calloc(totals->sites.count + 1, sizeof *numbers);
    size_t count = 0;
    vector_for_each(stack, &totals->stacks)
        numbers[stack->site] = 1;
    for (size_t i = 0; i < totals->sites.count; i++) {
        if (numbers[i])
            totals->sites.items[numbers[i] = (uint32_t)count++] = totals->sites.items[i];
        else
            free(totals->sites.items[i].name);
    }
    totals->sites.count = count;
    vector_for_each(stack, &totals->stacks)
        stack->site = numbers[stack->site];
}

// New symbols, and new callers of what proves to be a wrapper, can move a stack to another site.
static void find_sites(struct running_totals *totals)
{
    const struct profile *profile = &totals->table.definitions;
    AUTO(sites) sites = sites_find(profile);
    AUTO(id_map) by_key = {0};
    AUTO(id_map) by_location = {0};
    vector_for_each(site, &totals->sites)
        id_map_add(&by_key, site->key);
    vector_for_each(stack, &totals->stacks) {
        uint32_t location = sites_of_stack(&sites, stack->stack), site = id_map_find(&by_location, location);
        if (site == ID_NONE)
            site = id_map_intern(
                &by_location, location,
                site_index(totals, &by_key, site_name(profile, &profile->locations.items[location])));
        if (stack->site != ID_NONE && stack->site != site) {
            level_lower_high(&totals->sites.items[stack->site].level, stack->sums.live_bytes);
            totals->sites.items[site].level.high += stack->sums.live_bytes;
        }
        stack->site = site;
    }
    remove_unused_sites(totals);
    totals->table.has_changed = false;
}

static bool is_older(const struct running_process *first, const struct running_process *second)
{
    // A process without a start had ended by the time it was recorded.
    uint64_t ticks = first->trace->start_ticks - 1, other_ticks = second->trace->start_ticks - 1;
    return (COMPARE(ticks, other_ticks) ?: COMPARE(first->name.number, second->name.number)) < 0;
}

static bool has_ended_by(const struct running_process *process, uint64_t reason)
{
    const struct trace_facts *facts = process->trace->input.facts;
    return facts->has_end && facts->end_reason == reason;
}

static bool has_exited(const struct running_process *process)
{
    return has_ended_by(process, END_EXITED) || has_ended_by(process, END_SIGNALLED);
}

// A restart is an OOM kill or the end of the oldest process. The ends that follow from it do not count again.
// Returns false if no further end is of that kind.
static bool find_restart(struct running_totals *totals)
{
    struct running_process *oldest = NULL, *killed = NULL;
    vector_for_each(process, &totals->processes) {
        if (!process->is_counted && (!oldest || is_older(process, oldest)))
            oldest = process;
        if (!process->is_counted && !killed && has_ended_by(process, END_OOM_KILLED))
            killed = process;
    }
    struct running_process *ended = killed ?: oldest && has_exited(oldest) ? oldest : NULL;
    if (!ended)
        return false;
    ended->is_counted = true;
    if (!killed && ended->is_restarting && monotonic_us() < totals->last_restart_us + LONGEST_RESTART_US)
        return true;
    totals->restarts[killed ? CAUSE_OOM_KILL : has_ended_by(ended, END_EXITED) ? CAUSE_EXIT : CAUSE_SIGNAL]++;
    totals->last_restart_us = monotonic_us();
    vector_for_each(site, &totals->sites)
        site->restarted_bytes = 0;
    const struct trace_facts *facts = ended->trace->input.facts;
    vector_for_each(process, &totals->processes) {
        bool was_there =
            process->trace->input.facts->start_wall_us <= facts->start_wall_us + facts->duration_us;
        process->is_restarting |= was_there;
        process->is_counted |= was_there && process->has_ended;
    }
    return true;
}

// A process whose recording was cut short will be recorded afresh, from no bytes.
static bool lowers_highs(const struct running_process *process)
{
    return process->has_ended &&
           (process->is_restarting || !trace_saw_process_end(process->trace->input.facts));
}

// Processes that have ended count only if their bytes are about to be taken off the highs.
static void sum_live_bytes(struct running_totals *totals, bool counts_restarted)
{
    struct rss_breakdown breakdown = {0};
    vector_for_each(stack, &totals->stacks)
        stack->sums.live_blocks = stack->sums.live_bytes = 0;
    totals->rss.bytes = 0;
    vector_for_each(process, &totals->processes) {
        const struct followed_trace *trace = process->trace;
        if (process->has_ended && !(counts_restarted && lowers_highs(process)))
            continue;
        for (size_t bucket = 0; bucket < trace->sums.count; bucket++) {
            const struct stack_sums *own = &trace->sums.items[bucket];
            if (!(own->live_blocks | own->live_bytes))
                continue;
            struct stack_sums *sums = &stack_of_bucket(totals, process, bucket)->sums;
            sums->live_blocks += own->live_blocks;
            sums->live_bytes += own->live_bytes;
        }
        totals->rss.bytes += trace->metrics.rss;
        for (size_t part = 0; part < BREAKDOWN_PARTS; part++)
            breakdown.parts[part] += trace->metrics.breakdown[part];
    }
    breakdown_add_sample(&breakdown, 0, true);
    totals->breakdown = breakdown.samples.items[0];
    vector_deinit(&breakdown.samples);
}

static void note_highs(struct running_totals *totals)
{
    vector_for_each(site, &totals->sites)
        site->level.bytes = 0;
    vector_for_each(stack, &totals->stacks)
        totals->sites.items[stack->site].level.bytes += stack->sums.live_bytes;
    vector_for_each(site, &totals->sites)
        totals->growth += level_note_high(&site->level);
    level_note_high(&totals->rss);
}

static void lower_highs(struct running_totals *totals, struct running_process *process)
{
    const struct followed_trace *trace = process->trace;
    for (size_t bucket = 0; bucket < trace->sums.count; bucket++) {
        int64_t bytes = (int64_t)trace->sums.items[bucket].live_bytes;
        if (bytes <= 0)
            continue;
        struct running_site *site = &totals->sites.items[stack_of_bucket(totals, process, bucket)->site];
        level_lower_high(&site->level, (uint64_t)bytes);
        site->restarted_bytes += (uint64_t)bytes;
    }
    level_lower_high(&totals->rss, trace->metrics.rss);
}

// Returns true if there were any.
static bool remove_ended(struct running_totals *totals)
{
    size_t count = totals->processes.count;
    totals->processes.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct running_process *process = &totals->processes.items[i];
        if (lowers_highs(process))
            lower_highs(totals, process);
        if (process->has_ended)
            process_deinit(process);
        else
            totals->processes.items[totals->processes.count++] = *process;
    }
    return totals->processes.count != count;
}

static int by_use(const void *a, const void *b)
{
    const struct stack_sums *first = &((const struct running_stack *)a)->sums,
                            *second = &((const struct running_stack *)b)->sums;
    return COMPARE(second->live_bytes, first->live_bytes)
               ?: COMPARE(second->allocated_bytes, first->allocated_bytes);
}

// Each release of a service brings new stacks, so without this the table would grow for ever.
static void drop_unused_stacks(struct running_totals *totals)
{
    AUTO(stack_table) old_table = totals->table;
    AUTO_FREE __typeof__(totals->stacks) old_stacks = totals->stacks;
    AUTO(stack_ids) ids = {0};
    size_t unused = 0;
    stack_table_init(&totals->table);
    memset(&totals->stacks, 0, sizeof totals->stacks);
    vector_deinit(&totals->stack_indexes);
    vector_sort(&old_stacks, by_use);
    vector_for_each(old, &old_stacks) {
        if (old->sums.live_bytes || unused++ < UNUSED_STACKS_KEPT) {
            struct running_stack *kept = running_stack_of(totals, &old_table.definitions, &ids, old->stack);
            *kept = (struct running_stack){kept->stack, old->site, old->sums, old->unlisted};
        } else {
            totals->dropped.allocations += old->sums.allocations;
            totals->dropped.allocated_bytes += old->sums.allocated_bytes;
        }
    }
    vector_for_each(process, &totals->processes)
        stack_ids_deinit(&process->ids);
    totals->generation++;
    totals->next_dropping_us = monotonic_us() + DROPPING_PAUSE_US;
}

static bool has_many_unused_stacks(const struct running_totals *totals)
{
    size_t unused = 0;
    vector_for_each(stack, &totals->stacks)
        unused += !stack->sums.live_bytes;
    return unused > MOST_UNUSED_STACKS;
}

static void forget_growth(struct running_totals *totals)
{
    vector_for_each(site, &totals->sites)
        site->level.growth = 0;
    totals->growth = totals->rss.growth = 0;
}

bool running_totals_update(struct running_totals *totals)
{
    bool is_first = !totals->has_listed;
    if (monotonic_us() >= totals->next_dropping_us && has_many_unused_stacks(totals))
        drop_unused_stacks(totals);
    size_t known = totals->processes.count;
    vector_for_each(process, &totals->processes)
        follow(totals, process);
    bool is_listed = find_new_processes(totals);
    for (size_t i = known; i < totals->processes.count; i++)
        follow(totals, &totals->processes.items[i]);
    while (find_restart(totals))
        continue;
    sum_live_bytes(totals, true);
    if (totals->table.has_changed)
        find_sites(totals);
    note_highs(totals);
    if (remove_ended(totals)) {
        sum_live_bytes(totals, false);
        note_highs(totals);
    }
    // To Prometheus, all that a restarted server finds would look like sudden growth.
    if (is_first)
        forget_growth(totals);
    return is_listed;
}

struct stack_sums running_totals_sum(const struct running_totals *totals)
{
    struct stack_sums sum = totals->dropped;
    vector_for_each(stack, &totals->stacks) {
        sum.allocations += stack->sums.allocations;
        sum.allocated_bytes += stack->sums.allocated_bytes;
        sum.live_blocks += stack->sums.live_blocks;
        sum.live_bytes += stack->sums.live_bytes;
    }
    return sum;
}
