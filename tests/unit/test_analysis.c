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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_as_leaksanitizers_do),
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(each_shape_of_curve_gets_its_trend),
        cmocka_unit_test(leaks_are_found_at_their_rate_and_healthy_curves_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
