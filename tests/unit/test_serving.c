// What the server shows of the totals over many scrapes: long traces, the top sites, and the samples past
// their cap.
#include "reader/serve/heap_samples.h"
#include "reader/serve/top_sites.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/simulated_process.h"
#include "tests/unit/unit.h"

#define HOUR_US ((uint64_t)3600000000)

static void grow(struct running_totals *totals, struct running_site *site, uint64_t bytes)
{
    site->level =
        (struct level){site->level.bytes + bytes, site->level.bytes + bytes, site->level.growth + bytes};
    totals->growth += bytes;
}

static bool is_shown(const struct top_sites *top, uint64_t key)
{
    vector_for_each(shown, &top->list) {
        if (shown->key == key)
            return true;
    }
    return false;
}

UNIT_TEST(a_month_of_ever_new_sites_gives_few_names_and_true_sums)
{
    enum { SCRAPES = 30 * 24 * 6, SITES = 100 };
    AUTO(running_totals) totals = {0};
    AUTO(top_sites) top = {0};
    uint64_t others_growth = 0;
    for (uint64_t key = 0; key < SITES; key++)
        vector_push(&totals.sites, (struct running_site){NULL, key});
    for (uint64_t scrape = 1; scrape <= SCRAPES; scrape++) {
        uint64_t bytes = 0;
        grow(&totals, &totals.sites.items[0], 1000);
        for (size_t i = 1; i < SITES; i++) {
            if (i < SITES / 2)
                totals.sites.items[i] = (struct running_site){NULL, scrape * SITES + i};
            grow(&totals, &totals.sites.items[i], i < SITES / 2 ? 500 : 1);
        }
        top_sites_choose(&top, &totals, scrape * HOUR_US / 6);
        vector_for_each(site, &totals.sites)
            bytes += site->level.bytes * !is_shown(&top, site->key);
        assert_true(is_shown(&top, 0) && top.list.count <= MOST_TOP_SITES);
        assert_int_equal(top.others.bytes, bytes);
        assert_true(top.others.growth >= others_growth);
        others_growth = top.others.growth;
    }
    assert_in_range(top.named.count, MOST_TOP_SITES, 200 + 30 * 24);
}

UNIT_TEST(a_site_keeps_its_place_until_another_is_twice_as_large)
{
    AUTO(running_totals) totals = {0};
    AUTO(top_sites) top = {0};
    for (uint64_t key = 0; key <= MOST_TOP_SITES; key++) {
        vector_push(&totals.sites, (struct running_site){NULL, key});
        grow(&totals, vector_last(&totals.sites), key ? 100 : 10);
    }
    for (unsigned step = 0; step < 3; step++) {
        top_sites_choose(&top, &totals, 1);
        assert_int_equal(is_shown(&top, 0), step == 2);
        grow(&totals, &totals.sites.items[0], 150);
    }
    assert_int_equal(top.others.growth, 160);
}

static struct pprof_sample sum_of(const pprof_samples *samples)
{
    struct pprof_sample sum = {0};
    vector_for_each(sample, samples) {
        for (size_t i = 0; i < PPROF_VALUES; i++)
            sum.values[i] += sample->values[i];
    }
    return sum;
}

// A scraper takes each sample's rise since the last scrape, and counts a new sample whole.
UNIT_TEST(past_the_cap_no_counter_falls_and_none_shows_more_than_was_allocated)
{
    enum { STACKS = PPROF_MOST_SAMPLES + 2000 };
    AUTO(running_totals) totals = {0};
    AUTO_FREE uint64_t *shown = must_calloc(STACKS + 1, sizeof *shown);
    uint64_t total = 0;
    struct random random = {1};
    AUTO_FREE uint64_t *added = must_calloc(STACKS, sizeof *added);
    for (uint32_t stack = 0; stack < STACKS; stack++)
        vector_push(&totals.stacks, (struct running_stack){stack});
    for (unsigned scrape = 0; scrape < 20; scrape++) {
        AUTO_FREE struct heap_baseline *baseline = heap_baseline_new(&totals);
        uint64_t before = total, *next = must_calloc(STACKS + 1, sizeof *next);
        vector_for_each(stack, &totals.stacks) {
            total += added[stack->stack] = 1 + random_below(&random, 100);
            stack->sums = (struct stack_sums){0, stack->sums.allocated_bytes + added[stack->stack], 0,
                                              random_below(&random, 1000)};
        }
        AUTO_FREE pprof_samples now = heap_samples_now(&totals),
                                change = heap_samples_since(&totals, baseline);
        assert_int_equal(now.count, PPROF_MOST_SAMPLES + 1);
        assert_int_equal(sum_of(&now).values[PPROF_ALLOC_SPACE], total);
        assert_int_equal(sum_of(&now).values[PPROF_INUSE_SPACE], running_totals_sum(&totals).live_bytes);
        assert_int_equal(sum_of(&change).values[PPROF_ALLOC_SPACE], total - before);
        vector_for_each(sample, &now) {
            uint32_t stack = MINIMUM(sample->stack, (uint32_t)STACKS);
            next[stack] = sample->values[PPROF_ALLOC_SPACE];
            assert_true(stack == STACKS ? next[stack] >= shown[stack]
                                        : next[stack] - shown[stack] == added[stack]);
        }
        vector_for_each(sample, &change)
            assert_true(sample->stack == PPROF_OTHER_STACKS ||
                        sample->values[PPROF_ALLOC_SPACE] == added[sample->stack]);
        free(shown);
        shown = next;
    }
}

static void assert_totals(struct running_totals *totals, uint64_t allocations, uint64_t live_bytes)
{
    assert_true(running_totals_update(totals));
    assert_int_equal(running_totals_sum(totals).allocations, allocations);
    assert_int_equal(running_totals_sum(totals).live_bytes, live_bytes);
}

UNIT_TEST(a_long_trace_gives_the_same_sums_when_followed_coarsened_or_found_late)
{
    enum { CHUNKS = 12 * SEGMENT_CHUNKS, ROUND = CHUNKS / 4, RSS = 12345 };
    static struct simulated_process process;
    static struct events events;
    struct metrics metrics = {0};
    struct random random = {2};
    buffer records = {0};
    char path[] = "/tmp/memattach-serving-XXXXXX";
    AUTO_CLOSE int folder = open(mkdtemp(path), O_RDONLY | O_DIRECTORY);
    AUTO(running_totals) following;
    running_totals_init(&following, folder);
    events_init(&events, silent_listener());
    simulated_start(&process, folder, 1 << 30, 1, 1, 0, &records);
    for (uint64_t chunk = 1; chunk <= CHUNKS; chunk++) {
        uint64_t address = 16 + 16 * random_below(&random, 300), size = 1 + random_below(&random, 5000);
        if (blocks_find(&events.tracker.blocks, address))
            tracker_free(&events.tracker, address, (struct free_info){events.now_us});
        struct bucket_fields fields = {STACK_CUT, 0, size_class_of(size)};
        tracker_allocate(&events.tracker, buckets_intern(&events.buckets, &fields), address, size,
                         events.now_us);
        metrics_set(&metrics, METRIC_RSS, RSS);
        events_end_chunk(&events, &records, chunk * 250000, &metrics.table);
        simulated_submit_chunk(&process, &events, &records);
        if (chunk % ROUND)
            continue;
        if (chunk / ROUND == 3)
            assert_int_equal(simulated_coarsen(&process, &events, 1), 0);
        if (chunk == CHUNKS)
            break;
        work_queue_drain(&process.file.queue);
        assert_totals(&following, chunk, events.tracker.sums.live_bytes);
    }
    simulated_end(&process, &records, END_DETACHED, 0);
    assert_totals(&following, CHUNKS, 0);
    // The index is complete by now.
    struct followed_trace *late = followed_trace_new(folder_open(folder, &process.name), NULL);
    struct stack_sums sum = {0};
    assert_true(late->sums.count && followed_trace_advance(late));
    vector_for_each(bucket, &late->sums) {
        sum.allocations += bucket->allocations;
        sum.live_bytes += bucket->live_bytes;
    }
    assert_int_equal(sum.allocations, CHUNKS);
    assert_int_equal(sum.live_bytes, events.tracker.sums.live_bytes);
    assert_int_equal(late->metrics.rss, RSS);
    followed_trace_free(late);
    events_deinit(&events);
    table_writer_deinit(&metrics.table);
    unlinkat(folder, process.name.text, 0);
    rmdir(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_trace_gives_the_same_sums_when_followed_coarsened_or_found_late),
        cmocka_unit_test(a_month_of_ever_new_sites_gives_few_names_and_true_sums),
        cmocka_unit_test(a_site_keeps_its_place_until_another_is_twice_as_large),
        cmocka_unit_test(past_the_cap_no_counter_falls_and_none_shows_more_than_was_allocated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
