#include "reader/analysis/load/load.h"
#include "reader/analysis/patterns.h"
#include "reader/analysis/trends/verdicts.h"
#include "share/util/units.h"
#include "tests/unit/unit.h"

#include <math.h>

UNIT_TEST(patterns_match_as_leaksanitizers_do)
{
    static const char *const matching[][2] = {{"cache", "lru_cache_put"},
                                              {"^lru", "lru_put"},
                                              {"put$", "put_put"},
                                              {"^put$", "put"},
                                              {"a*c", "xabbcx"},
                                              {"^a*c$", "acbc"},
                                              {"*", "x"},
                                              {"lib*.so", "/usr/lib/libz.so.1"},
                                              {"a$b", "xa$bx"},
                                              {"f(int)", "ns::f(int)"}};
    static const char *const failing[][2] = {
        {"^cache", "lru_cache"}, {"put$", "put_all"}, {"^put$", "put_put"}, {"a*c", "ca"},
        {"ab*b$", "ab"},         {"*", ""},           {"a.c", "abc"}};
    for (size_t i = 0; i < LENGTH(matching); i++)
        assert_true(pattern_matches(matching[i][0], matching[i][1]));
    for (size_t i = 0; i < LENGTH(failing); i++)
        assert_false(pattern_matches(failing[i][0], failing[i][1]));
}

UNIT_TEST(sizes_read_as_people_type_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},         {"4096", 4096}, {"10M", 10 << 20}, {"10MiB", 10 << 20}, {"1.5 gb", 3 << 29},
                {" 2 KB ", 2048}, {"7 bytes", 7}, {"7B", 7}};
    static const char *const bad[] = {"", "M", "-1", "10 Q", "1,5M", "10MM", "1e6", "5s", "9999999T"};
    uint64_t size;
    for (size_t i = 0; i < LENGTH(good); i++) {
        assert_true(parse_size(good[i].text, 1024, &size));
        assert_int_equal(size, good[i].bytes);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(parse_size(bad[i], 1024, &size));
    assert_true(parse_size("10k", 1000, &size) && size == 10000);
}

enum shape {
    LEAK,
    LEAK_FREED_AT_EXIT,
    LATE_LEAK,
    SLOW_LEAK_AFTER_START,
    DOUBLING,
    NOISY_LEAK,
    LEAKY_SAWTOOTH,
    CACHE,
    SATURATING,
    NOISY_CACHE,
    ONE_STEP,
    SAWTOOTH,
    NOISE,
    NEVER_HELD,
    HUMP,
    SHAPES
};

static double fraction(double x)
{
    return x - (double)(uint64_t)x;
}

// In MB, at `t` from 0 to 1. `knob` and `noise` are from 0 to 1; the first is fixed for a curve.
static double value_of(enum shape shape, double t, double knob, double noise, bool is_last)
{
    double doubled = 0.001, decayed = 1;
    while (doubled < t * (1 + knob))
        doubled *= 2;
    for (int i = 0; i < 100; i++)
        decayed *= 1 - t * (0.06 + 0.1 * knob);
    const double values[SHAPES] = {
        [LEAK] = 100 * t,
        [LEAK_FREED_AT_EXIT] = is_last ? 0 : 100 * t,
        [LATE_LEAK] = 100 * MAXIMUM(t - 0.7 * knob, 0),
        [SLOW_LEAK_AFTER_START] = t > 0 ? 1000 + t : 0,
        [DOUBLING] = doubled,
        [NOISY_LEAK] = 100 * t + 40 * knob * noise,
        [LEAKY_SAWTOOTH] = 100 * t + 50 * fraction(t * (6 + 10 * knob)),
        [CACHE] = 100 * MINIMUM(t, 0.1 + 0.5 * knob),
        [SATURATING] = 100 * (1 - decayed),
        [NOISY_CACHE] = 100 * MINIMUM(t / 0.3, 1) * (1 + 0.1 * knob * noise),
        [ONE_STEP] = t > 0.1 + 0.8 * knob ? 100 : 0,
        [SAWTOOTH] = 100 * fraction(t * (2.5 + 10 * knob)),
        [NOISE] = 100 * noise,
        [HUMP] = 100 * MAXIMUM(MINIMUM(t, 0.6 - t), 0),
    };
    return values[shape];
}

static struct trend trend_of(const struct samples *samples)
{
    struct points curve = {count_before_shutdown(samples)};
    for (size_t i = 0; i < curve.count; i++) {
        curve.seconds[i] = (double)samples->times_us[i] / 1e6;
        curve.bytes[i] = (double)samples->bytes[i];
    }
    return verdict_on_sum(&curve, 0, 0);
}

static enum trend_kind kind_of_shape(enum shape shape, struct random *random, struct trend *trend)
{
    uint64_t times_us[MAX_SAMPLES];
    struct samples samples = {32 + random_below(random, MAX_SAMPLES - 31), times_us};
    double knob = (double)random_below(random, 1000) / 1000;
    for (size_t i = 0; i < samples.count; i++) {
        double t = (double)i / (double)(samples.count - 1), noise = (double)random_below(random, 1000) / 1000;
        times_us[i] = (uint64_t)(t * 1e8);
        samples.bytes[i] = i ? (uint64_t)(1e6 * value_of(shape, t, knob, noise, i + 1 == samples.count)) : 0;
    }
    bool turns_over = shape == NOISY_CACHE || (shape >= SAWTOOTH && shape <= NEVER_HELD);
    struct costs costs = {.of[COST_ALLOCATIONS] = 1000,
                          .frees = turns_over || shape == HUMP ? 900 : 0,
                          .last_allocation_us = shape == HUMP ? 30000000 : 100000000};
    *trend = trend_of(&samples);
    return trend_kind_of(trend, &samples, &costs);
}

UNIT_TEST(each_shape_of_curve_gets_its_trend)
{
    enum { CURVES = 1000 };
    struct random random = {5};
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        enum trend_kind wanted = shape < CACHE      ? TREND_GROWING
                                 : shape < SAWTOOTH ? TREND_LEVELLED
                                 : shape < HUMP     ? TREND_CHURNING
                                                    : TREND_RELEASED;
        bool is_random = shape == NOISY_LEAK || shape == NOISY_CACHE || shape == NOISE;
        int wrong = 0;
        for (int i = 0; i < CURVES; i++) {
            struct trend trend;
            wrong += kind_of_shape(shape, &random, &trend) != wanted;
            if (shape <= LATE_LEAK)
                assert_in_range(trend.bytes_per_s, 850000, 1050000);
        }
        if (wrong)
            print_message("shape %d: %d of %d wrong\n", shape, wrong, CURVES);
        // Noise now and then takes another shape by chance.
        assert_in_range(wrong, 0, is_random ? CURVES / 50 : 0);
    }
}

// The families before FIRST_HEALTHY leak 100 MB in 100 s.
enum family {
    UNDER_SPIKE,
    UNDER_TWO_SPIKES,
    UNDER_STEP,
    AFTER_FILL,
    UNDER_STEP_AND_NOISE,
    UNDER_NOISE,
    UNDER_TRIPLE_NOISE,
    UNDER_SLOW_SAWTOOTH,
    IN_BATCHES,
    AT_RANDOM_TIMES,
    IN_A_VECTOR,
    FIRST_HEALTHY,
    SPIKE_ALONE = FIRST_HEALTHY,
    TWO_STEPS,
    NOISY_STEP,
    NOISY_FILL,
    NOISY_WARM_UP,
    FILLED_VECTOR,
    WAVE,
    RANDOM_WALK,
    BURSTS,
    FAMILIES
};

static double uniform(struct random *random)
{
    return (double)random_below(random, 1000000) / 1e6;
}

static struct trend trend_of_family(enum family family, struct random *random)
{
    uint64_t times_us[MAX_SAMPLES];
    struct samples samples = {MAX_SAMPLES - random_below(random, 16), times_us};
    double when = uniform(random), knob = uniform(random), walk = 0, events = 0, size = 200 + 2000 * knob;
    for (size_t i = 1; i < samples.count; i++) {
        double t = (double)i / (double)(samples.count - 1), noise = uniform(random), leak = 100 * t;
        double spike = fabs(t - 0.85 * when) < 0.04 ? size : 0, step = t > when ? size : 0;
        walk += noise - 0.5;
        for (int draw = 0; draw < 10; draw++)
            events += uniform(random) < 3.0 / (double)samples.count;
        const double values[FAMILIES] = {
            [UNDER_SPIKE] = leak + spike,
            [UNDER_TWO_SPIKES] = leak + (fabs(t - 0.4 * when) < 0.03 || fabs(t - 0.8) < 0.03 ? size : 0),
            [UNDER_STEP] = leak + step,
            [AFTER_FILL] = leak + size * MINIMUM(t / (0.05 + 0.5 * when), 1),
            [UNDER_STEP_AND_NOISE] = leak + step + 20 * noise,
            [UNDER_NOISE] = leak + 100 * noise,
            [UNDER_TRIPLE_NOISE] = leak + 300 * noise,
            [UNDER_SLOW_SAWTOOTH] = leak + 80 * fraction(when + t * (4 + 4 * knob)),
            [IN_BATCHES] = floor(when + t * (5 + 10 * knob)) * 100 / (5 + 10 * knob),
            [AT_RANDOM_TIMES] = events * 100 / 30,
            [IN_A_VECTOR] = exp2(ceil(log2(leak) + when) - when),
            [SPIKE_ALONE] = 100 + spike,
            [TWO_STEPS] = step + (t > knob ? 300 : 0),
            [NOISY_STEP] = step + 100 * noise,
            [NOISY_FILL] = size * MINIMUM(t / (0.05 + 0.55 * when), 1) + 100 * noise,
            [NOISY_WARM_UP] = size * (1 - exp(-t * (4 + 10 * when))) + 20 * noise,
            [FILLED_VECTOR] = exp2(ceil(log2(100 * MINIMUM(t, 0.05 + 0.25 * knob)) + when)),
            [WAVE] = 200 + 100 * sin(2 * M_PI * (when + t * (1.5 + 8 * knob))) + 10 * noise,
            [RANDOM_WALK] = 1000 + 20 * walk,
            [BURSTS] = noise > 0.8 ? size * uniform(random) : 0,
        };
        times_us[i] = (uint64_t)(t * 1e8);
        samples.bytes[i] = (uint64_t)(1e6 * values[family]);
    }
    times_us[0] = 0;
    return trend_of(&samples);
}

UNIT_TEST(leaks_are_found_at_their_rate_and_healthy_curves_are_not)
{
    enum { CURVES = 1000 };
    // Chance decides some of the noisy curves. Under triple noise, the leak is under three standard errors.
    static const int most_wrong[FAMILIES] = {
        [UNDER_NOISE] = 100, [UNDER_TRIPLE_NOISE] = 500, [AT_RANDOM_TIMES] = 20, [NOISY_STEP] = 40,
        [NOISY_FILL] = 20,   [NOISY_WARM_UP] = 20,       [RANDOM_WALK] = 45};
    struct random random = {16};
    bool has_failed = false;
    for (enum family family = 0; family < FAMILIES; family++) {
        int wrong = 0, denied = 0;
        for (int i = 0; i < CURVES; i++) {
            struct trend trend = trend_of_family(family, &random);
            uint64_t rate = trend.bytes_per_s;
            denied += !rate && !trend.record_for_us;
            wrong += family < FIRST_HEALTHY ? rate < 500000 || rate > 2000000 : rate != 0;
        }
        if (wrong)
            print_message("family %d: %d of %d wrong\n", family, wrong, CURVES);
        // A leak that is not found must be too soon to tell, unless its noise happens to cancel it.
        has_failed |= wrong > most_wrong[family] ||
                      (family < FIRST_HEALTHY && denied > (family == UNDER_TRIPLE_NOISE ? 50 : 5));
    }
    assert_false(has_failed);
}

// One site holds piles of blocks whose heights vary by three times what it may leak.
enum { TICKS_PER_SAMPLE = 4, TICKS = TICKS_PER_SAMPLE * MAX_SAMPLES, MOST_PILES = 8, LEAKED_BLOCKS = 1024 };
enum { BLOCK_BYTES = 4096, SAMPLE_US = 1000000 };

enum height { WALK, SWING, CLIMB };
enum order { NEWEST_FIRST, OLDEST_FIRST, ANY_FIRST, ORDERS };
enum leak { NO_LEAK, EARLY_FILL, STEADY_LEAK, RANDOM_LEAK, BATCHED_LEAK, LEAKS };
enum start { STARTED, FREED_AT_EXIT, ATTACHED, STARTS };

struct noisy_site {
    enum height height;
    enum order order;
    size_t piles;
    enum leak leak;
    enum start start;
};

// Counts blocks by the sample that allocated them, plus 1. Those at 0 are older than the recording.
struct pile {
    int64_t heights[TICKS], blocks[MAX_SAMPLES + 1], count;
};

static void draw_heights(struct pile *pile, const struct noisy_site *site, struct random *random)
{
    double values[TICKS], low = 1e9, high = -1e9, walk = 0, phase = uniform(random),
                          swings = 1 + 7 * uniform(random);
    for (size_t tick = 0; tick < TICKS; tick++) {
        walk += uniform(random) - (site->height == CLIMB ? 0.4 : 0.5);
        values[tick] = site->height != SWING
                           ? walk
                           : sin(2 * M_PI * (phase + swings * (double)tick / TICKS)) + uniform(random) / 20;
        low = MINIMUM(low, values[tick]);
        high = MAXIMUM(high, values[tick]);
    }
    for (size_t tick = 0; tick < TICKS; tick++)
        pile->heights[tick] =
            lround((values[tick] - low) / (high - low) * 3 * LEAKED_BLOCKS / sqrt((double)site->piles));
    pile->count = pile->blocks[0] = site->start == ATTACHED ? pile->heights[0] : 0;
}

static void add_blocks(struct profile *profile, size_t sample, int64_t count)
{
    struct allocating_stack *stack = profile->allocating.items;
    uint64_t allocations = (uint64_t)MAXIMUM(count, 0), bytes = (uint64_t)count * BLOCK_BYTES;
    changes_add_at(&stack->changes, sample, (struct change){bytes});
    costs_add(&stack->costs, &(struct costs){{[COST_LEAKED] = bytes,
                                              [COST_ALLOCATIONS] = allocations,
                                              [COST_ALLOCATED] = allocations * BLOCK_BYTES},
                                             .leaked_blocks = (uint64_t)count});
    stack->costs.of[COST_PEAK] = MAXIMUM(stack->costs.of[COST_PEAK], stack->costs.of[COST_LEAKED]);
}

static void free_blocks(struct profile *profile, struct pile *pile, size_t index, size_t sample,
                        int64_t count)
{
    struct allocating_stack *stack = profile->allocating.items;
    pile->blocks[index] -= count;
    pile->count -= count;
    profile->older_frees += index ? 0 : (uint64_t)count;
    if (!index || !count)
        return;
    uint64_t age_us = (sample + 1 - index) * SAMPLE_US;
    add_blocks(profile, sample, -count);
    costs_add(&stack->costs, &(struct costs){.frees = (uint64_t)count,
                                             .lifetimes_us = (uint64_t)count * age_us,
                                             .longest_us = age_us});
    if (age_us)
        changes_note_lifetime(&stack->changes, index - 1, sample, (uint64_t)count * BLOCK_BYTES,
                              sample >= MAX_SAMPLES - SHUTDOWN_SAMPLES);
}

static void resize_pile(struct profile *profile, struct pile *pile, enum order order, size_t sample,
                        int64_t height, struct random *random)
{
    int64_t missing = MAXIMUM(height - pile->count, 0), unvisited = pile->count;
    add_blocks(profile, sample, missing);
    pile->blocks[sample + 1] += missing;
    pile->count += missing;
    for (size_t i = 0; pile->count > height; i++) {
        size_t index = order == NEWEST_FIRST ? sample + 1 - i : i;
        int64_t excess = pile->count - height, held = pile->blocks[index];
        int64_t share = order == ANY_FIRST
                            ? (held * excess + (int64_t)random_below(random, (uint64_t)unvisited)) / unvisited
                            : excess;
        unvisited -= held;
        free_blocks(profile, pile, index, sample, MINIMUM(share, held));
    }
}

static int64_t leak_at(enum leak leak, size_t tick, size_t knob, struct random *random)
{
    enum { PER_TICK = LEAKED_BLOCKS / TICKS, RANDOM_TICKS = 2 };
    size_t batch_ticks = TICKS / (8 + knob % 16);
    const size_t ticks[LEAKS] = {[EARLY_FILL] = tick < TICKS / 10 + knob % (TICKS * 2 / 5) ? 3 : 0,
                                 [STEADY_LEAK] = 1,
                                 [RANDOM_LEAK] = random_below(random, RANDOM_TICKS) ? 0 : RANDOM_TICKS,
                                 [BATCHED_LEAK] = (tick + knob) % batch_ticks ? 0 : batch_ticks};
    return (int64_t)ticks[leak] * PER_TICK;
}

static struct trend trend_of_noisy_site(const struct noisy_site *site, struct random *random)
{
    AUTO(profile) profile = {.sample_count = MAX_SAMPLES, .duration_us = (uint64_t)MAX_SAMPLES * SAMPLE_US};
    vector_push(&profile.locations, (struct location){.module = profile_add_text(&profile, "/srv/app")});
    profile.source = profile_add_text(&profile, "heap");
    vector_push(&profile.traces, (struct trace_facts){.attached = site->start == ATTACHED});
    vector_push(&profile.allocating, (struct allocating_stack){0});
    struct pile piles[MOST_PILES + 1] = {0}, *leaked = &piles[site->piles];
    for (struct pile *pile = piles; pile < leaked; pile++)
        draw_heights(pile, site, random);
    size_t knob = random_below(random, 1 << 20);
    for (size_t tick = 0; tick < TICKS; tick++) {
        size_t sample = tick / TICKS_PER_SAMPLE;
        uint64_t rss = 8 << 20, time_us = (sample + 1) * SAMPLE_US;
        leaked->heights[tick] = leaked->count + leak_at(site->leak, tick, knob, random);
        for (struct pile *pile = piles; pile <= leaked; pile++) {
            bool is_exit = site->start == FREED_AT_EXIT && tick + 1 == TICKS;
            resize_pile(&profile, pile, site->order, sample, is_exit ? 0 : pile->heights[tick], random);
            rss += (uint64_t)pile->count * BLOCK_BYTES;
        }
        profile.sampled_work[sample] = profile.sample_times[sample] = time_us;
        profile.sampled_older_frees[sample] = profile.older_frees;
        if (tick % TICKS_PER_SAMPLE == TICKS_PER_SAMPLE - 1)
            timeline_add(&profile.timeline, (struct moment){time_us, {[CURVE_RSS] = rss}});
    }
    AUTO(verdicts) verdicts = verdicts_of(&profile, (const uint32_t[]){0});
    return verdicts.list.items->trend;
}

// In percent. A leak is found if it is growing at about its rate.
struct outcomes {
    int growing, found, denied;
};

static struct outcomes outcomes_of(struct noisy_site site, struct random *random)
{
    enum { SITES = 100, RATE = LEAKED_BLOCKS * BLOCK_BYTES / MAX_SAMPLES };
    struct outcomes sum = {0};
    for (int i = 0; i < SITES; i++) {
        site.start = i % STARTS;
        struct trend trend = trend_of_noisy_site(&site, random);
        sum.growing += trend.bytes_per_s != 0;
        sum.found += trend.bytes_per_s > RATE / 2 && trend.bytes_per_s / 2 < RATE;
        sum.denied += !trend.bytes_per_s && (!trend.record_for_us || trend.replaces_older);
    }
    print_message("height %d, order %d, %zu piles, leak %d: %d growing, %d found, %d denied\n", site.height,
                  site.order, site.piles, site.leak, sum.growing, sum.found, sum.denied);
    return sum;
}

UNIT_TEST(a_leak_under_a_stack_or_a_queue_is_found_and_they_alone_are_not_growing)
{
    struct random random = {16};
    for (enum height height = WALK; height <= SWING; height++) {
        for (enum order order = NEWEST_FIRST; order <= OLDEST_FIRST; order++) {
            struct outcomes steady = outcomes_of((struct noisy_site){height, order, 1, STEADY_LEAK}, &random),
                            uneven = outcomes_of((struct noisy_site){height, order, 1, RANDOM_LEAK}, &random),
                            batched =
                                outcomes_of((struct noisy_site){height, order, 1, BATCHED_LEAK}, &random);
            assert_true(steady.found >= 90 && uneven.found >= 75 && batched.found >= 40);
            assert_int_equal(steady.denied, 0);
            assert_in_range(uneven.denied + batched.denied, 0, 2);
            assert_in_range(outcomes_of((struct noisy_site){height, order, 1, NO_LEAK}, &random).growing, 0,
                            1);
            assert_in_range(outcomes_of((struct noisy_site){height, order, 1, EARLY_FILL}, &random).growing,
                            0, 7);
        }
    }
}

UNIT_TEST(noise_with_survivors_of_its_own_is_not_growing_and_hides_no_leak_for_certain)
{
    static const struct noisy_site sites[] = {{WALK, ANY_FIRST, 1},
                                              {SWING, ANY_FIRST, 1},
                                              {WALK, NEWEST_FIRST, 3},
                                              {WALK, NEWEST_FIRST, MOST_PILES}};
    struct random random = {16};
    for (size_t i = 0; i < LENGTH(sites); i++) {
        struct noisy_site site = sites[i];
        assert_in_range(outcomes_of(site, &random).growing, 0, 3);
        site.leak = STEADY_LEAK;
        assert_in_range(outcomes_of(site, &random).denied, 0, 1);
    }
}

UNIT_TEST(a_backlog_that_climbs_is_growing_though_it_leaves_no_old_survivors)
{
    struct random random = {16};
    for (enum order order = 0; order < ORDERS; order++)
        assert_in_range(outcomes_of((struct noisy_site){CLIMB, order, 1, NO_LEAK}, &random).growing, 80, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_as_leaksanitizers_do),
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(each_shape_of_curve_gets_its_trend),
        cmocka_unit_test(leaks_are_found_at_their_rate_and_healthy_curves_are_not),
        cmocka_unit_test(a_leak_under_a_stack_or_a_queue_is_found_and_they_alone_are_not_growing),
        cmocka_unit_test(noise_with_survivors_of_its_own_is_not_growing_and_hides_no_leak_for_certain),
        cmocka_unit_test(a_backlog_that_climbs_is_growing_though_it_leaves_no_old_survivors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
