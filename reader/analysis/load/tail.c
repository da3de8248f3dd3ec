#include "reader/analysis/load/tail.h"

#include "reader/analysis/load/load.h"
#include "share/util/units.h"

static struct running_sum *running_sum_new(struct tail *tail, uint64_t from_us)
{
    struct running_sum *running = must_calloc(1, sizeof *running);
    const struct running_sum *heap = tail->whole[SOURCE_HEAP];
    window_sum_init_open(&running->sum, &running->profile, &tail->input, tail->input.chunk_count, from_us,
                         heap ? heap->sum.series.rss : 0);
    return running;
}

static void running_sum_free(struct running_sum **running)
{
    if (!*running)
        return;
    window_sum_deinit(&(*running)->sum);
    profile_deinit(&(*running)->profile);
    vector_deinit(&(*running)->recent);
    vector_deinit(&(*running)->earlier);
    free(*running);
    *running = NULL;
}

static struct activity activity_of(const struct running_sum *running, uint32_t owner)
{
    const struct costs *costs = &running->profile.allocating.items[owner].costs;
    return (struct activity){costs->of[COST_LEAKED], costs->of[COST_ALLOCATIONS]};
}

int64_t running_sum_per_second(const struct running_sum *running, uint64_t recent)
{
    enum { SHORTEST_US = 250000 };
    double seconds = (double)MAXIMUM(running->profile.duration_us - running->earlier_us, SHORTEST_US) / 1e6;
    double rate = (double)(int64_t)recent / seconds;
    return (int64_t)MAXIMUM(MINIMUM(rate, 1e18), -1e18);
}

// Notes the activity of the stacks that the last chunk changed, and retires the entries that are no longer
// recent.
static void update_recent(struct running_sum *running, const struct input *input)
{
    uint64_t now_us = running->profile.duration_us;
    vector_for_each(row, &running->sum.accumulator.rows.allocs) {
        uint32_t owner = input_owner(input, &input->buckets.items[row->bucket]);
        if (owner != ID_NONE)
            vector_push(&running->recent,
                        (struct activity_entry){now_us, owner, activity_of(running, owner)});
    }
    vector_push(&running->recent, (struct activity_entry){now_us, ID_NONE});
    struct activity_entry *entries = running->recent.items, *entry = entries + running->first_recent;
    for (; entry->time_us + RECENT_US <= now_us; entry++, running->first_recent++) {
        running->earlier_us = entry->time_us;
        if (entry->owner != ID_NONE)
            running->earlier.items[entry->owner] = entry->activity;
    }
    if (running->first_recent > running->recent.count / 2) {
        running->recent.count -= running->first_recent;
        memmove(entries, entry, running->recent.count * sizeof *entries);
        running->first_recent = 0;
    }
}

static void add_sums_for_new_sources(struct tail *tail)
{
    for (uint32_t source = 0; source < MAX_SOURCES; source++) {
        if (source != SOURCE_HEAP && source != SOURCE_ALL && !tail->input.source_names[source])
            continue;
        if (!tail->whole[source])
            tail->whole[source] = running_sum_new(tail, 0);
        if (tail->baseline_us && !tail->since_baseline[source])
            tail->since_baseline[source] = running_sum_new(tail, tail->baseline_us);
    }
}

static uint32_t owner_in(struct tail *tail, uint32_t source, const struct bucket *bucket)
{
    if (!tail->whole[source])
        tail->whole[source] = running_sum_new(tail, 0);
    struct profile *profile = &tail->whole[source]->profile;
    // Ids take 28 bits.
    uint64_t key = (uint64_t)source << 56 | (uint64_t)bucket->group << 28 | bucket->stack;
    uint32_t owner = id_map_intern(&tail->owner_ids, key, (uint32_t)profile->allocating.count);
    if (owner == profile->allocating.count)
        vector_push(&profile->allocating, (struct allocating_stack){bucket->stack, .group = bucket->group});
    return owner;
}

static void assign_owners(struct tail *tail)
{
    for (; tail->buckets_with_owner < tail->input.buckets.count; tail->buckets_with_owner++) {
        struct bucket *bucket = &tail->input.buckets.items[tail->buckets_with_owner];
        bucket->owner = owner_in(tail, bucket->source, bucket);
        if (!source_is_from_kernel(bucket->source))
            bucket->owner_in_all = owner_in(tail, SOURCE_ALL, bucket);
    }
}

// `whole` has all of the source's allocating stacks. A sum since the baseline copies the new ones from it.
static bool add_to_sum(struct tail *tail, struct running_sum *running, const struct profile *whole,
                       struct cursor chunk, uint64_t start_us)
{
    for (size_t owner = running->earlier.count; owner < whole->allocating.count; owner++) {
        const struct allocating_stack *stack = &whole->allocating.items[owner];
        if (&running->profile != whole)
            vector_push(&running->profile.allocating,
                        (struct allocating_stack){stack->stack, .group = stack->group});
        vector_push(&running->earlier, (struct activity){0});
    }
    if (!window_sum_add_chunk(&running->sum, chunk, start_us))
        return false;
    update_recent(running, &tail->input);
    return true;
}

// `chunk` stands after its end time. Returns false if it is damaged.
static bool add_chunk(struct tail *tail, struct cursor chunk, uint64_t start_us)
{
    for (uint32_t source = 0; source < MAX_SOURCES; source++) {
        struct running_sum *whole = tail->whole[source], *since_baseline = tail->since_baseline[source];
        if (!whole)
            continue;
        tail->input.counted_source = source;
        if (!add_to_sum(tail, whole, &whole->profile, chunk, start_us) ||
            (since_baseline && !add_to_sum(tail, since_baseline, &whole->profile, chunk, start_us)))
            return false;
    }
    return true;
}

// Names new frames by address until their symbols arrive. profile_add_location appends to a frame's list if
// that is the last list, so a filler follows it to make the symbols replace the address.
static void name_frames_for_now(struct profile *profile)
{
    size_t count = profile->frame_locations.count;
    vector_for_each(frame, &profile->frames)
        profile_name_by_address(profile, frame);
    if (profile->frame_locations.count != count)
        vector_push(&profile->frame_locations, 0);
}

void tail_advance(struct tail *tail, uint64_t timeout_us)
{
    uint64_t type, deadline_us = monotonic_us() + timeout_us;
    struct cursor record;
    file_reader_resume(&tail->file);
    while ((tail->is_behind = file_reader_next(&tail->file, &type, &record))) {
        uint64_t start_us = tail->facts->duration_us;
        input_read_record(&tail->input, &tail->definitions, type, &record);
        if (type == RECORD_SOURCE)
            add_sums_for_new_sources(tail);
        if (type == RECORD_BUCKETS)
            assign_owners(tail);
        tail->symbol_records += type == RECORD_FRAMES || type == RECORD_SYMBOLS;
        if (record.failed || (type == RECORD_CHUNK && !add_chunk(tail, record, start_us)))
            tail->file.state = FILE_DAMAGED;
        if (tail->wanted_baseline_us && tail->facts->duration_us >= tail->wanted_baseline_us)
            tail_set_baseline(tail);
        if (type == RECORD_CHUNK && monotonic_us() > deadline_us)
            break;
    }
    name_frames_for_now(&tail->definitions);
}

void tail_set_baseline(struct tail *tail)
{
    tail_clear_baseline(tail);
    tail->baseline_us = MAXIMUM(tail->facts->duration_us, 1);
    add_sums_for_new_sources(tail);
}

void tail_clear_baseline(struct tail *tail)
{
    tail->baseline_us = tail->wanted_baseline_us = 0;
    for (uint32_t source = 0; source < MAX_SOURCES; source++)
        running_sum_free(&tail->since_baseline[source]);
}

struct tail *tail_new(int fd, struct error *error)
{
    struct tail *tail = must_calloc(1, sizeof *tail);
    tail->fd = fd;
    profile_init_empty(&tail->definitions);
    vector_push(&tail->definitions.traces, (struct trace_facts){"the trace", .command = must_strdup("")});
    tail->input.facts = tail->facts = tail->definitions.traces.items;
    input_begin(&tail->input, &tail->definitions);
    add_sums_for_new_sources(tail);
    if (file_reader_init(&tail->file, fd, error))
        return tail;
    tail_free(tail);
    return NULL;
}

void tail_free(struct tail *tail)
{
    tail_clear_baseline(tail);
    for (uint32_t source = 0; source < MAX_SOURCES; source++)
        running_sum_free(&tail->whole[source]);
    id_map_deinit(&tail->owner_ids);
    input_deinit(&tail->input);
    profile_deinit(&tail->definitions);
    file_reader_deinit(&tail->file);
    close_fd_at(&tail->fd);
    free(tail);
}
