#include "reader/report/text/rss_breakdown.h"

#include "reader/report/findings.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { CURVE_WIDTH = 20, TITLE_WIDTH = 28 };

static struct human signed_bytes(int64_t bytes, const char *plus)
{
    struct human text;
    const char *sign = bytes < 0 ? "-" : bytes ? plus : "";
    snprintf(text.text, sizeof text.text, "%s%.32s", sign, human_bytes((uint64_t)llabs(bytes)).text);
    return text;
}

// All curves are scaled to the swing of the whole RSS, so that small changes look small.
static void put_curve(const struct printer *printer, enum rss_part part)
{
    struct one_process rss = report_rss(printer->report);
    const struct rss_breakdown *breakdown = &rss.breakdown;
    struct timeline timeline = {0};
    int64_t lowest = INT64_MAX, lowest_rss = INT64_MAX, highest_rss = 0;
    vector_for_each(sample, &breakdown->samples) {
        lowest = MINIMUM(lowest, sample->held[part]);
        lowest_rss = MINIMUM(lowest_rss, sample->held[RSS_TOTAL]);
        highest_rss = MAXIMUM(highest_rss, sample->held[RSS_TOTAL]);
    }
    vector_for_each(sample, &breakdown->samples)
        timeline_add(&timeline, (struct moment){sample->time_us - breakdown->samples.items->time_us,
                                                {(uint64_t)(sample->held[part] - lowest)}});
    print(printer, "  ");
    print_curve(printer, &timeline, CURVE_HEAP, CURVE_WIDTH, (uint64_t)(highest_rss - lowest_rss));
    vector_deinit(&timeline.moments);
}

static void put_row(const struct printer *printer, const char *title, enum rss_part part)
{
    enum { FEWEST_FOR_A_CURVE = 4 };
    struct one_process rss = report_rss(printer->report);
    const struct rss_breakdown *breakdown = &rss.breakdown;
    int64_t from = breakdown->samples.items->held[part], to = vector_last(&breakdown->samples)->held[part];
    if (!from && !to && part != RSS_UNEXPLAINED)
        return;
    print(printer, part == RSS_TOTAL ? "  " BOLD : "  ");
    print(printer, "%-*s %10s %10s %11s" PLAIN, TITLE_WIDTH, title, signed_bytes(from, "").text,
          signed_bytes(to, "").text, signed_bytes(to - from, "+").text);
    if (breakdown->samples.count >= FEWEST_FOR_A_CURVE)
        put_curve(printer, part);
    print(printer, "\n");
}

static bool has_source(const struct profile *profile, const char *name)
{
    vector_for_each(source, &profile->sources) {
        if (text_equal(profile_text(profile, source->name), name))
            return true;
    }
    return false;
}

static const char *where_to_look(const struct printer *printer)
{
    if (has_source(printer->profile, "faults"))
        return report_is_of(printer->report, "faults") ? "" : " --source=faults shows who touched it.";
    if (has_source(printer->profile, "mmap"))
        return " --source=mmap shows who mapped it; to see who touches it, record with --track=faults.";
    return " To see whose it is, record with --track=mmap,faults.";
}

static void put_conclusion(const struct printer *printer)
{
    enum { NOTABLE_BYTES = 8 << 20 };
    const struct profile *profile = printer->profile;
    struct one_process rss = report_rss(printer->report);
    const struct rss_breakdown *breakdown = &rss.breakdown;
    int64_t notable = MAXIMUM(NOTABLE_BYTES, breakdown_growth(breakdown, RSS_TOTAL) / 2);
    struct unseen_growth collected = growth_in_collector(breakdown, rss.end_us);
    if (report_shows_fragmentation(printer->report))
        print(printer,
              WARNING "Most of the growth is memory that the allocator keeps beyond the live blocks: this is "
                      "fragmentation, not a leak." PLAIN
                      "\nWith glibc, try fewer arenas (MALLOC_ARENA_MAX=2), or call "
                      "malloc_trim(0) after a burst of frees.\n");
    else if (collected.is_most)
        print(printer, "Most of the growth is %s%s.\n", collector_of(breakdown)->heap,
              collected.is_growing ? ""
              : breakdown->counts_surviving
                  ? ", which it cycles through; what survives its collections is not seen to grow"
                  : ", which also grows as it warms up. A longer recording tells a leak from that");
    else if (breakdown_growth_of_older_blocks(breakdown) > notable)
        print(
            printer,
            "Most of the growth is in large blocks from before the attach, which the program is filling.%s\n",
            has_source(profile, "faults") ? where_to_look(printer)
                                          : " To see who touches them, record with --track=faults.");
    else if (breakdown_growth(breakdown, RSS_ANONYMOUS) > notable)
        print(printer, "Most of the growth is %s.%s\n",
              has_source(profile, "heap") ? "not malloc's" : "outside glibc's heaps", where_to_look(printer));
    print(printer, DIM);
    if (profile->traces.items[0].attached && has_source(profile, "heap"))
        print(printer, "Blocks older than the attach count as the allocator's.\n");
    if (breakdown_has_absent_blocks(breakdown))
        print(printer,
              "Not all of the live blocks are resident: some were never touched, or are swapped out.\n");
    if (breakdown->is_estimated)
        print(printer,
              "The address space is large, so anonymous memory is divided up from a sample of its pages.\n");
    print(printer, PLAIN);
}

void print_breakdown(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    struct one_process rss = report_rss(printer->report);
    const struct rss_breakdown *breakdown = &rss.breakdown;
    if (breakdown->samples.count < 2)
        return;
    AUTO_FREE char *first = must_asprintf("at %s", human_duration(breakdown->samples.items->time_us).text);
    AUTO_FREE char *last =
        must_asprintf("at %s", human_duration(vector_last(&breakdown->samples)->time_us).text);
    print(printer, "\n" BOLD "%-*s" PLAIN " %10s %10s %11s\n", TITLE_WIDTH + 2, "Where the RSS went",
          profile->start_us && !profile->shows_clock ? first : "at first",
          profile->shows_clock ? "at the end" : last, "change");
    if (rss.trace)
        print(printer, "  " DIM "in pid %" PRIu64 " alone, until %s" PLAIN "\n", rss.trace->pid,
              report_time(profile, rss.trace->offset_us + rss.end_us).text);
    for (enum rss_part part = 0; part < RSS_PARTS; part++)
        put_row(printer,
                part == RSS_ALLOCATOR && !has_source(profile, "heap") ? "the allocator's heaps"
                                                                      : rss_part_titles[part],
                part);
    put_conclusion(printer);
}

void print_other_sources(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    const char *lead = "\nOther layers, for --source:";
    vector_for_each(source, &profile->sources) {
        AUTO_FREE char *name = text_printable(profile_text(profile, source->name));
        if (source->name == profile->source || !source->live_bytes)
            continue;
        print(printer, "%s %s (%s)", lead, name, human_bytes(source->live_bytes).text);
        lead = ",";
    }
    print(printer, *lead == ',' ? ". They overlap, so do not add them up.\n" : "");
}
