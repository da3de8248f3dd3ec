// Reading through the index, and following a growing trace, must give what reading every chunk gives.
// test_accounting.c checks the latter.
#include "reader/analysis/load/load.h"
#include "reader/analysis/load/tail.h"
#include "reader/analysis/stacks/samples.h"
#include "share/util/files.h"
#include "tests/unit/load_profile.h"
#include "tests/unit/long_trace.h"
#include "tests/unit/unit.h"

#include <string.h>

// The third file is a base. Any but the first may be 0.
struct files {
    int fds[3];
};

static bool load(struct profile *profile, struct query *query, struct files files)
{
    static struct trace_file list[LENGTH(files.fds)];
    struct error error;
    query->files.items = list;
    query->files.count = 0;
    for (size_t i = 0; i < LENGTH(files.fds); i++) {
        if (files.fds[i])
            list[query->files.count++] = (struct trace_file){"trace", files.fds[i], i == 2};
    }
    query->wants_releases = true;
    // With steps, several traces are read from their chunks.
    query->wants_steps |= query->files.count == 1;
    return profile_init(profile, query, &error);
}

static void assert_same_costs(struct costs a, struct costs b, bool with_peak)
{
    a.last_allocation_us = b.last_allocation_us; // known only to the step
    a.of[COST_PEAK] = with_peak ? a.of[COST_PEAK] : b.of[COST_PEAK];
    assert_memory_equal(&a, &b, sizeof a);
}

// The hash does not depend on the order of the releases.
static uint64_t hash_of_releases(const struct profile *profile)
{
    uint64_t hash = 0;
    vector_for_each(release, &profile->releases) {
        uint64_t fields[] = {release->owner, release->free_stack, release->reason, release->count,
                             release->bytes};
        hash += hash_bytes(0, fields, sizeof fields);
    }
    return hash;
}

static void assert_same_series(const struct profile *fast, const struct profile *slow, bool is_filtered)
{
    assert_int_equal(fast->start_us, slow->start_us);
    assert_int_equal(fast->duration_us, slow->duration_us);
    assert_int_equal(fast->marks.count, slow->marks.count);
    for (size_t i = 0; i < fast->sources.count; i++)
        assert_int_equal(fast->sources.items[i].live_bytes, slow->sources.items[i].live_bytes);
    assert_int_equal(fast->breakdown.samples.count, slow->breakdown.samples.count);
    for (size_t i = 0; i < fast->breakdown.samples.count; i++)
        assert_memory_equal(&fast->breakdown.samples.items[i], &slow->breakdown.samples.items[i],
                            sizeof(struct rss_sample));
    assert_memory_equal(&fast->timeline.last, &slow->timeline.last, sizeof(struct moment));
    if (is_filtered)
        return;
    assert_int_equal(fast->timeline.moments.count, slow->timeline.moments.count);
    assert_memory_equal(fast->timeline.moments.items, slow->timeline.moments.items,
                        fast->timeline.moments.count * sizeof(struct moment));
}

static void assert_same(const struct profile *fast, const struct profile *slow, bool is_filtered)
{
    bool with_peak = !fast->peak_is_coarse;
    assert_true(with_peak || is_filtered);
    assert_int_equal(fast->stacks.count, slow->stacks.count);
    assert_int_equal(fast->frame_locations.count, slow->frame_locations.count);
    assert_int_equal(fast->allocating.count, slow->allocating.count);
    for (size_t i = 0; i < fast->allocating.count; i++) {
        const struct allocating_stack *a = &fast->allocating.items[i], *b = &slow->allocating.items[i];
        assert_int_equal(a->stack, b->stack);
        assert_int_equal(a->reallocations, b->reallocations);
        assert_int_equal(a->reallocated_bytes, b->reallocated_bytes);
        assert_same_costs(a->costs, b->costs, with_peak);
    }
    assert_same_costs(fast->totals, slow->totals, with_peak);
    assert_same_costs(fast->base_totals, slow->base_totals, with_peak);
    assert_in_range(fast->totals.of[COST_PEAK], fast->totals.of[COST_LEAKED], slow->totals.of[COST_PEAK]);
    assert_true(!with_peak || fast->peak_us == slow->peak_us);
    assert_int_equal(hash_of_releases(fast), hash_of_releases(slow));
    assert_int_equal(fast->older_frees, slow->older_frees);
    assert_same_series(fast, slow, is_filtered);
}

static void assert_same_samples(const struct profile *fast, const struct profile *slow)
{
    assert_int_equal(fast->sample_count, slow->sample_count);
    assert_memory_equal(fast->sample_times, slow->sample_times, sizeof fast->sample_times);
    for (size_t i = 0; i < fast->allocating.count; i++) {
        const struct allocating_stack *a = &fast->allocating.items[i], *b = &slow->allocating.items[i];
        assert_int_equal(a->costs.last_allocation_us, b->costs.last_allocation_us);
        assert_int_equal(!a->changes, !b->changes);
        struct samples curves[] = {samples_of(fast, a->changes), samples_of(slow, b->changes),
                                   samples_of_lasting(fast, a->changes),
                                   samples_of_lasting(slow, b->changes)};
        assert_memory_equal(curves[0].bytes, curves[1].bytes, sizeof curves->bytes);
        assert_memory_equal(curves[2].bytes, curves[3].bytes, sizeof curves->bytes);
    }
}

struct replay {
    const struct profile *steps_of;
    uint64_t hash;
};

static uint64_t steps_before(const struct profile *profile, uint64_t time_us)
{
    size_t count = 0;
    while (count < profile->step_ends.count && profile->step_ends.items[count] < time_us)
        count++;
    return count;
}

// The sum is the same however the rows of a stack, a step of allocation and a step of change are divided.
static void hash_row(void *context, const struct observation *row)
{
    struct replay *replay = context;
    uint64_t cell[] = {row->owner, steps_before(replay->steps_of, row->allocated_us),
                       steps_before(replay->steps_of, row->start_us + 1)};
    replay->hash +=
        hash_bytes(0, cell, sizeof cell) * (row->change->of[COST_LEAKED] + (row->change->frees << 32));
}

static uint64_t hash_of_replay(const struct profile *profile, const struct query *query,
                               const struct profile *steps_of)
{
    struct replay replay = {steps_of};
    profile_replay(profile, query, (struct observer){hash_row, &replay});
    return replay.hash;
}

struct outcome {
    bool has_index, is_summarised, peak_is_coarse;
};

static struct outcome check_query(struct query query, struct files files)
{
    struct profile fast, exact, in_order;
    struct query exact_query = query, plain_query = query;
    exact_query.reads_every_chunk = true;
    plain_query.budget = UNLIMITED_BUDGET;
    bool is_loaded = load(&fast, &query, files);
    assert_int_equal(load(&exact, &exact_query, files), is_loaded);
    assert_int_equal(load(&in_order, &plain_query, files), is_loaded);
    assert_false(exact.is_summarised || in_order.inputs->segments.count);
    if (is_loaded) {
        assert_same(&fast, &in_order, query.ignore.count);
        assert_same(&exact, &in_order, false);
        assert_same_samples(&fast, &exact);
    }
    if (is_loaded && fast.has_long_steps && query.files.count == 1)
        assert_int_equal(hash_of_replay(&fast, &query, &fast),
                         hash_of_replay(&in_order, &plain_query, &fast));
    struct outcome outcome = {fast.inputs->segments.count, fast.is_summarised, fast.peak_is_coarse};
    profile_deinit(&fast);
    profile_deinit(&exact);
    profile_deinit(&in_order);
    return outcome;
}

static const char *ignored[] = {"C"};

static struct query random_query(struct random *random, uint64_t length_us)
{
    struct query query = {.source = random_below(random, 3) ? "all" : "mmap",
                          .budget = (uint64_t)16 << random_below(random, 15)};
    uint64_t start = random_below(random, 4), end = random_below(random, 8);
    query.from_us = start < 2 ? random_below(random, length_us) >> random_below(random, 4) : 0;
    query.from_mark = start == 2 ? long_marks[random_below(random, LONG_MARKS)] : NULL;
    query.to_us = end < 4 ? length_us - random_below(random, length_us / 2) : 0;
    query.to_mark = end == 4 ? long_marks[random_below(random, LONG_MARKS)] : NULL;
    query.older_than_us =
        random_below(random, 3) ? 0 : random_below(random, length_us) >> random_below(random, 6);
    // Bounds that are also those of segments.
    if (random_below(random, 4) == 0) {
        uint64_t segment_us = (uint64_t)SEGMENT_CHUNKS * LONG_CHUNK_US;
        query.from_us -= query.from_us % segment_us;
        query.to_us -= query.to_us % segment_us;
        query.older_than_us -= query.older_than_us % segment_us;
    }
    query.ignore.items = ignored;
    query.ignore.count = random_below(random, 4) == 0;
    return query;
}

UNIT_TEST(summaries_give_what_the_chunks_give)
{
    size_t summarised = 0;
    for (uint64_t seed = 1; seed <= 5; seed++) {
        struct random random = {seed};
        uint64_t chunks = seed == 1 ? 8192 : seed == 2 ? 36000 : 2200 + random_below(&random, 9000);
        AUTO_CLOSE int file = write_long_trace(seed, chunks, false);
        struct files files = {{file}};
        assert_true(check_query((struct query){.budget = 1}, files).is_summarised);
        for (int i = 0; i < (seed == 2 ? 6 : 16); i++)
            summarised += check_query(random_query(&random, chunks * LONG_CHUNK_US), files).is_summarised;
    }
    assert_true(summarised >= 35);
}

UNIT_TEST(merged_traces_and_a_base_are_read_from_summaries_too)
{
    AUTO_CLOSE int first = write_long_trace(11, 5000, false), second = write_long_trace(12, 9000, false),
                   brief = write_long_trace(13, 100, false);
    const struct files choices[] = {{{first, second}}, {{second, brief, first}}, {{second, 0, first}}};
    struct random random = {11};
    for (size_t i = 0; i < LENGTH(choices); i++) {
        assert_true(check_query((struct query){.budget = 3}, choices[i]).is_summarised);
        if (i == 0)
            assert_false(
                check_query((struct query){.budget = 3, .wants_steps = true}, choices[i]).is_summarised);
        for (int round = 0; round < 4; round++)
            check_query(random_query(&random, 9000UL * LONG_CHUNK_US), choices[i]);
    }
}

UNIT_TEST(only_a_filter_gives_a_coarse_peak_and_not_when_it_is_asked_for)
{
    AUTO_CLOSE int file = write_long_trace(15, 4000, false);
    struct query query = {.ignore = {ignored, 1}, .budget = 1};
    struct outcome whole = check_query(query, (struct files){{file}});
    assert_true(whole.is_summarised && whole.peak_is_coarse);
    query.from_us = 1234;
    assert_true(check_query(query, (struct files){{file}}).peak_is_coarse);
    query.is_about_peak = true;
    assert_false(check_query(query, (struct files){{file}}).peak_is_coarse);
}

UNIT_TEST(a_cheap_trace_is_read_in_order)
{
    AUTO_CLOSE int file = write_long_trace(16, 4000, false);
    assert_false(check_query((struct query){0}, (struct files){{file}}).has_index);
}

UNIT_TEST(a_prefix_is_read_through_its_own_index)
{
    AUTO_CLOSE int file = write_long_trace(21, 4200, false);
    struct random random = {21};
    size_t indexed = 0;
    for (off_t size = lseek(file, 0, SEEK_END); size > 0; size -= 1 + (off_t)random_below(&random, 30000)) {
        assert_int_equal(ftruncate(file, size), 0);
        indexed += check_query((struct query){.budget = 1}, (struct files){{file}}).has_index;
    }
    assert_true(indexed >= 5);
}

static byte_range_list index_ranges_of(int file)
{
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    AUTO_FREE uint8_t *bytes = must_calloc(size, 1);
    assert_int_equal(pread(file, bytes, size, 0), size);
    return index_ranges(bytes, size);
}

// A second call undoes the first.
static void flip(int file, off_t offset, uint8_t bits)
{
    uint8_t byte;
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    assert_int_equal(pwrite(file, &(uint8_t){byte ^ bits}, 1, offset), 1);
}

// The place is often in the segment's own record, which comes last.
static off_t random_place(struct random *random, const byte_range_list *ranges)
{
    const struct byte_range *range = &ranges->items[random_below(random, ranges->count)];
    return (off_t)(range->offset + range->size - 1 -
                   random_below(random, random_below(random, 4) ? range->size : 50));
}

static const struct query probe = {.from_us = 300500, 2700500, .budget = 1};

UNIT_TEST(damage_to_the_index_changes_no_figure)
{
    AUTO_CLOSE int file = write_long_trace(41, 2900, false);
    struct files files = {{file}};
    byte_range_list ranges = index_ranges_of(file);
    struct random random = {41};
    struct profile sound, profile;
    struct query query = probe;
    size_t rounds = 150, noticed = 0;
    assert_true(load(&sound, &query, files) && sound.is_summarised);
    for (size_t round = 0; round < rounds; round++) {
        off_t place = random_place(&random, &ranges);
        flip(file, place, 1 << round % 8);
        assert_true(load(&profile, &query, files));
        assert_same(&profile, &sound, false);
        assert_int_equal(profile.traces.items[0].file_state, FILE_SOUND);
        noticed += !profile.inputs->segments.count;
        profile_deinit(&profile);
        flip(file, place, 1 << round % 8);
    }
    assert_in_range(noticed, rounds / 4, rounds - 1);
    profile_deinit(&sound);
    vector_deinit(&ranges);
}

// A false index can give false figures, as a false chunk can. The sanitizers check that it does no other
// harm.
UNIT_TEST(a_false_index_is_often_found_out_and_never_ends_the_trace)
{
    AUTO_CLOSE int file = write_long_trace(31, 2900, true);
    byte_range_list ranges = index_ranges_of(file);
    struct random random = {31};
    size_t rounds = 300, noticed = 0;
    for (size_t round = 0; round < rounds; round++) {
        struct profile profile;
        struct query query = round % 2 ? probe : (struct query){.budget = 1};
        off_t place = random_place(&random, &ranges);
        flip(file, place, 1 << round / 2 % 8);
        assert_true(load(&profile, &query, (struct files){{file}}));
        hash_of_replay(&profile, &query, &(struct profile){0});
        assert_int_equal(profile.traces.items[0].file_state, FILE_SOUND);
        noticed += !profile.inputs->segments.count;
        profile_deinit(&profile);
        flip(file, place, 1 << round / 2 % 8);
    }
    assert_in_range(noticed, rounds / 10, rounds - 1);
    vector_deinit(&ranges);
}

// Grows `copy` to `size` in pieces that mostly end within a frame, and lets the tail read each.
static void grow_to(struct tail *tail, int file, int copy, off_t size, struct random *random)
{
    char piece[3000];
    for (off_t at; (at = lseek(copy, 0, SEEK_END)) < size;) {
        ssize_t length = pread(file, piece, 1 + random_below(random, sizeof piece), at);
        assert_true(length > 0 && write_fully(copy, piece, (size_t)length));
        tail_advance(tail, UINT32_MAX);
    }
}

static void assert_tail_equals_report(const struct tail *tail, int copy, uint32_t source)
{
    const struct running_sum *running = tail_sum(tail, source);
    struct query query = {.from_us = tail->baseline_us, .source = source == SOURCE_HEAP ? "heap" : "mmap"};
    struct profile whole, earlier;
    assert_true(load_profile(&whole, &query, copy));
    query.to_us = running->earlier_us ? running->profile.start_us + running->earlier_us : 0;
    assert_true(load_profile(&earlier, &query, copy));
    assert_int_equal(running->profile.allocating.count, whole.allocating.count);
    for (uint32_t owner = 0; owner < whole.allocating.count; owner++) {
        const struct allocating_stack *stack = &running->profile.allocating.items[owner];
        struct costs wanted = whole.allocating.items[owner].costs;
        const uint64_t *before =
            running->earlier_us ? earlier.allocating.items[owner].costs.of : (uint64_t[COST_KINDS]){0};
        wanted.of[COST_PEAK] = stack->costs.of[COST_PEAK]; // a stack's is only complete once loading ends
        assert_memory_equal(&stack->costs, &wanted, sizeof wanted);
        struct samples samples = samples_of(&running->profile, stack->changes);
        assert_int_equal(samples.bytes[samples.count - 1], wanted.of[COST_LEAKED]);
        assert_int_equal(running->earlier.items[owner].live_bytes, before[COST_LEAKED]);
        assert_int_equal(running->earlier.items[owner].allocations, before[COST_ALLOCATIONS]);
    }
    assert_int_equal(running->earlier_us, MAXIMUM(whole.duration_us, RECENT_US) - RECENT_US);
    assert_int_equal(running->sum.accumulator.peak_bytes, whole.totals.of[COST_PEAK]);
    assert_memory_equal(&running->profile.timeline.last, &whole.timeline.last, sizeof(struct moment));
    profile_deinit(&whole);
    profile_deinit(&earlier);
}

UNIT_TEST(a_growing_trace_has_the_figures_of_a_report_on_it)
{
    enum { ROUNDS = 12, CHUNKS = 16000 };
    AUTO_CLOSE int file = write_long_trace(7, CHUNKS, false), copy = memfd_create("copy", 0);
    off_t size = lseek(file, 0, SEEK_END);
    struct random random = {7};
    struct error error;
    char header[1000];
    assert_true(pread(file, header, sizeof header, 0) > 0 && write_fully(copy, header, sizeof header));
    struct tail *tail = tail_new(dup(copy), &error);
    assert_non_null(tail);
    for (int round = 1; round <= ROUNDS; round++) {
        grow_to(tail, file, copy, size * round / ROUNDS, &random);
        assert_tail_equals_report(tail, copy, SOURCE_HEAP);
        assert_tail_equals_report(tail, copy, SOURCE_MMAP);
        if (round == 2 || round == 4)
            tail_set_baseline(tail);
        if (round == 10)
            tail_clear_baseline(tail);
    }
    assert_int_equal(tail->input.chunk_count, CHUNKS);
    // The entries of the last RECENT_US are kept, and at most as many again.
    const struct running_sum *heap = tail_sum(tail, SOURCE_HEAP);
    assert_true(heap->recent.items[0].time_us + (uint64_t)RECENT_US / 2 * 5 > heap->profile.duration_us);
    tail_free(tail);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(summaries_give_what_the_chunks_give),
        cmocka_unit_test(merged_traces_and_a_base_are_read_from_summaries_too),
        cmocka_unit_test(only_a_filter_gives_a_coarse_peak_and_not_when_it_is_asked_for),
        cmocka_unit_test(a_cheap_trace_is_read_in_order),
        cmocka_unit_test(a_prefix_is_read_through_its_own_index),
        cmocka_unit_test(damage_to_the_index_changes_no_figure),
        cmocka_unit_test(a_false_index_is_often_found_out_and_never_ends_the_trace),
        cmocka_unit_test(a_growing_trace_has_the_figures_of_a_report_on_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
