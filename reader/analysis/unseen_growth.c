#include "reader/analysis/unseen_growth.h"

#include "reader/analysis/trends/growth.h"
#include "share/util/units.h"

#include <inttypes.h>
#include <string.h>

enum { FEWEST_POINTS = 5, NOTABLE_BYTES = 8 << 20 };

static const struct collector_words collectors[COLLECTORS] = {
    [COLLECTOR_V8] = {"V8", "V8's heap",
                      "run 'node inspect -p PID', enter 'takeHeapSnapshot()', and open the file in Chrome's "
                      "DevTools",
                      "start node with --perf-basic-prof --interpreted-frames-native-stack"},
    [COLLECTOR_JVM] =
        {"JVM", "the JVM's heap",
         "run 'jcmd PID GC.class_histogram' twice and compare, or 'jcmd PID GC.heap_dump FILE'",
         "start java with -XX:+PreserveFramePointer, and run 'jcmd PID Compiler.perfmap' before "
         "the recording ends"},
    [COLLECTOR_GO] = {"Go", "Go's heap",
                      "import net/http/pprof, and run 'go tool pprof http://HOST:PORT/debug/pprof/heap'"},
    [COLLECTOR_DOTNET] = {".NET", ".NET's heap", "run 'dotnet-gcdump report -p PID' twice and compare",
                          "start it with DOTNET_PerfMapEnabled=1"},
    [COLLECTOR_BEAM] = {"BEAM", "the Erlang VM's heaps",
                        "call 'erlang:memory().', 'ets:i().' and 'i().' in the node's shell",
                        "start erl with +JPperf true"},
    [COLLECTOR_PHP] = {"PHP", "PHP's own heap",
                       "start PHP with USE_ZEND_ALLOC=0, which makes it use malloc, and record again"},
    [COLLECTOR_BOEHM] =
        {"Boehm", "the Boehm collector's heap",
         "start the program with GC_DUMP_REGULARLY=1, which lists the heap's blocks by size at "
         "each collection"},
    [COLLECTOR_RUBY] =
        {"Ruby", "Ruby's heap of object slots",
         "have the program require 'objspace', call ObjectSpace.trace_object_allocations_start, and "
         "later ObjectSpace.dump_all, which writes each object with its line"},
};

// How much a heap with few live objects may gain as it warms up, which is mostly its young generation. The
// JVM sizes that by the machine's memory.
static const double warm_up_mib[COLLECTORS] = {
    [COLLECTOR_V8] = 64,  [COLLECTOR_JVM] = 1 << 20, [COLLECTOR_GO] = 8,    [COLLECTOR_DOTNET] = 256,
    [COLLECTOR_BEAM] = 8, [COLLECTOR_PHP] = 4,       [COLLECTOR_BOEHM] = 8, [COLLECTOR_RUBY] = 8};

typedef int64_t sample_field(const struct rss_sample *sample);

static int64_t collected_of(const struct rss_sample *sample)
{
    return sample->collected;
}

static int64_t surviving_of(const struct rss_sample *sample)
{
    return sample->surviving;
}

static int64_t own_mappings_of(const struct rss_sample *sample)
{
    return sample->own_mappings;
}

static int64_t native_of(const struct rss_sample *sample)
{
    return sample->held[RSS_BLOCKS] + sample->held[RSS_ALLOCATOR] + sample->own_mappings;
}

// A sample holds until the next, since a trace has none while nothing changes.
static struct points curve_of(const struct rss_breakdown *breakdown, sample_field *field, uint64_t end_us)
{
    const struct rss_sample *sample = breakdown->samples.items, *last = vector_last(&breakdown->samples);
    // The last scan may have met a program that was shutting down.
    if (last > sample && field(last) < field(last - 1) / 2)
        end_us = (--last)->time_us;
    uint64_t start_us = sample->time_us, duration_us = MAXIMUM(end_us, last->time_us) - start_us;
    struct points curve = {MINIMUM(MAXIMUM(breakdown->samples.count, 2), MAX_SAMPLES)};
    for (size_t i = 0; i < curve.count; i++) {
        double time_us = (double)duration_us * (double)i / (double)(curve.count - 1);
        // The scans come about evenly, and one that is a little late for its point must not be skipped.
        double slack_us = (double)duration_us / (double)(curve.count - 1) / 2;
        while (sample < last && (double)(sample[1].time_us - start_us) <= time_us + slack_us)
            sample++;
        curve.seconds[i] = time_us / 1e6;
        curve.bytes[i] = (double)field(sample);
    }
    return curve;
}

static double later_gain(const struct points *curve)
{
    return curve->bytes[curve->count - 1] - curve->bytes[curve->count / 3];
}

// `least_bytes` is how much a curve must rise to count as growing.
static struct unseen_growth judge(const struct points *curve, double least_bytes)
{
    struct unseen_growth result = {
        .gained_bytes = (uint64_t)MAXIMUM(curve->bytes[curve->count - 1] - curve->bytes[0], 0)};
    double seconds = curve->seconds[curve->count - 1];
    if (curve->count < FEWEST_POINTS || seconds <= 0)
        return result;
    struct growth growth = growth_of(curve, (struct odds){0.02, 0.02});
    result.is_growing = growth.kind == GROWTH_STEADY && growth.bytes_per_s * seconds >= least_bytes;
    result.bytes_per_s = result.is_growing ? (uint64_t)MINIMUM(growth.bytes_per_s + 1, 1e18) : 0;
    return result;
}

static bool is_most(const struct rss_breakdown *breakdown, const struct points *curve)
{
    double gained = curve->bytes[curve->count - 1] - curve->bytes[0];
    return gained > NOTABLE_BYTES && gained > (double)breakdown_growth(breakdown, RSS_TOTAL) / 2;
}

// Resident pages include garbage. A collector lets a heap double before it runs in full, which it is taken to
// have done if the heap has shrunk, or after a long time. Returns the seconds that it takes to outgrow all
// that.
static double seconds_to_tell(const struct rss_breakdown *breakdown, const struct points *curve,
                              double bytes_per_s)
{
    enum { LONG_S = 600 };
    double warm_up =
        warm_up_mib[breakdown->collector] * (1 << 20) * (double)MAXIMUM(breakdown->collected_heaps, 1);
    bool has_shrunk = depth_of(curve, later_half(curve)) > curve->bytes[0] / 8;
    return MINIMUM((warm_up + (has_shrunk ? 0 : curve->bytes[0])) / bytes_per_s, LONG_S);
}

const struct collector_words *collector_of(const struct rss_breakdown *breakdown)
{
    return breakdown->has_collector ? &collectors[breakdown->collector] : NULL;
}

struct unseen_growth growth_in_collector(const struct rss_breakdown *breakdown, uint64_t end_us)
{
    if (!breakdown->has_collector || !breakdown->samples.count)
        return (struct unseen_growth){0};
    struct points resident = curve_of(breakdown, collected_of, end_us),
                  native = curve_of(breakdown, native_of, end_us);
    struct points curve =
        curve_of(breakdown, breakdown->counts_surviving ? surviving_of : collected_of, end_us);
    struct unseen_growth growth = judge(&curve, RUNTIME_CREEP_BYTES),
                         other = {.gained_bytes = growth.gained_bytes};
    double seconds = curve.seconds[curve.count - 1],
           gain = growth.is_growing ? (double)growth.bytes_per_s * seconds * 2 / 3 : later_gain(&curve);
    bool rises = growth.is_growing || (curve.count >= FEWEST_POINTS && seconds > 0 &&
                                       gain > MAXIMUM(NOTABLE_BYTES, depth_of(&curve, whole(&curve))));
    // A native leak takes small objects with it, such as the handles of buffers.
    if (!rises || later_gain(&native) > gain) {
        growth = other;
    } else {
        double enough_s =
            breakdown->counts_surviving ? 0 : seconds_to_tell(breakdown, &curve, gain * 1.5 / seconds);
        other.record_for_us = (uint64_t)(1e6 * MINIMUM(MAXIMUM(4 * seconds, 1.5 * enough_s), 1e12));
        // A heap grows in uneven steps, so past that time it is enough that it has not stopped.
        bool has_kept_on = !breakdown->counts_surviving &&
                           rise_of(&curve, (struct span){curve.count * 2 / 3, curve.count - 1}) >= gain / 4;
        if (seconds < enough_s || !(growth.is_growing || has_kept_on))
            growth = other;
        else if (!growth.is_growing)
            growth = (struct unseen_growth){
                true, .bytes_per_s = (uint64_t)MINIMUM(gain * 1.5 / seconds + 1, 1e18), growth.gained_bytes};
    }
    growth.is_most = is_most(breakdown, &resident);
    return growth;
}

struct unseen_growth growth_in_own_mappings(const struct rss_breakdown *breakdown, uint64_t end_us)
{
    // Each worker fills some static data as it starts.
    enum { LEAST_BYTES = 1 << 20, START_UP_BYTES = 2 << 20 };
    if (!breakdown->samples.count)
        return (struct unseen_growth){0};
    struct points curve = curve_of(breakdown, own_mappings_of, end_us);
    // A collector also fills mappings from before the attach, whose owner is not known.
    int64_t collected = vector_last(&breakdown->samples)->collected - breakdown->samples.items->collected;
    int64_t least = breakdown->has_collector ? MAXIMUM(collected / 4, 2L * RUNTIME_CREEP_BYTES) : LEAST_BYTES;
    struct unseen_growth growth =
        judge(&curve, (double)least + (double)breakdown->merged_processes * START_UP_BYTES);
    growth.is_most = is_most(breakdown, &curve);
    return growth;
}

char *collector_headline(const struct collector_words *collector, struct unseen_growth growth)
{
    if (!growth.is_growing)
        return must_asprintf("memory has grown by %s inside %s, which memattach cannot see into",
                             human_bytes(growth.gained_bytes).text, collector->heap);
    return must_asprintf("memory is growing by %s/s inside %s, which memattach cannot see into",
                         human_bytes(growth.bytes_per_s).text, collector->heap);
}

char *collector_doubt(struct unseen_growth growth)
{
    return must_asprintf("too soon to tell a leak from a warm-up or from garbage; record for %s",
                         human_duration(growth.record_for_us).text);
}

char *collector_advice(const char *advice, uint64_t pid)
{
    char *text = must_strdup(advice);
    for (char *place; pid && (place = strstr(text, "PID"));) {
        AUTO_FREE char *old = text;
        text = must_asprintf("%.*s%" PRIu64 "%s", (int)(place - old), old, pid, place + strlen("PID"));
    }
    return text;
}

char *own_mappings_headline(struct unseen_growth growth)
{
    if (growth.is_growing)
        return must_asprintf("memory that the program maps itself is growing, by %s/s of resident pages",
                             human_bytes(growth.bytes_per_s).text);
    return must_asprintf("memory that the program maps itself gained %s of resident pages",
                         human_bytes(growth.gained_bytes).text);
}
