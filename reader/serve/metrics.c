#include "reader/serve/metrics.h"

#include "share/util/text.h"

#include <inttypes.h>

#define OTHER_SITES "[other sites]"

// The samples of one metric.
struct family {
    FILE *out;
    const char *name, *label;
};

static struct family put_family(FILE *out, const char *name, const char *label, const char *help)
{
    fprintf(out, "# HELP memattach_%s %s\n# TYPE memattach_%s %s\n", name, help, name,
            text_ends_with(name, "_total") ? "counter" : "gauge");
    return (struct family){out, name, label};
}

// The label's value must be printable.
static void put_sample(struct family family, const char *value, int64_t number)
{
    fprintf(family.out, "memattach_%s{%s=\"", family.name, family.label);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            fputc('\\', family.out);
        fputc(*value, family.out);
    }
    fprintf(family.out, "\"} %" PRId64 "\n", number);
}

static void put_single(FILE *out, const char *name, uint64_t number, const char *help)
{
    put_family(out, name, NULL, help);
    fprintf(out, "memattach_%s %" PRIu64 "\n", name, number);
}

static void put_sites(FILE *out, const struct top_sites *top)
{
    struct family family = put_family(
        out, "site_bytes", "site", "Bytes that the running processes hold, by the line that allocated them.");
    vector_for_each(shown, &top->list)
        put_sample(family, shown->site->name, (int64_t)shown->site->level.bytes);
    put_sample(family, OTHER_SITES, (int64_t)top->others.bytes);
    family =
        put_family(out, "site_growth_bytes_total", "site",
                   "How far the site's bytes have risen above their earlier high, also across restarts.");
    vector_for_each(shown, &top->list)
        put_sample(family, shown->site->name, (int64_t)shown->growth);
    put_sample(family, OTHER_SITES, (int64_t)top->others.growth);
}

static void put_service(FILE *out, const struct running_totals *totals)
{
    struct stack_sums sums = running_totals_sum(totals);
    put_single(out, "allocations_total", sums.allocations, "Blocks that were allocated.");
    put_single(out, "allocated_bytes_total", sums.allocated_bytes, "Bytes that were allocated.");
    put_single(out, "resident_bytes", totals->rss.bytes, "The sum of the running processes' RSS.");
    put_single(out, "resident_growth_bytes_total", totals->rss.growth,
               "How far that sum has risen above its earlier high, also across restarts.");
    struct family family =
        put_family(out, "resident_part_bytes", "part", "What the RSS consisted of at the last scans.");
    for (enum rss_part part = 0; part < RSS_TOTAL; part++)
        put_sample(family, rss_part_keys[part], totals->breakdown.held[part]);
    family = put_family(out, "restarts_total", "cause", "Ends of the oldest process, and OOM kills of any.");
    put_sample(family, "exit", (int64_t)totals->restarts[CAUSE_EXIT]);
    put_sample(family, "signal", (int64_t)totals->restarts[CAUSE_SIGNAL]);
    put_sample(family, "oom_kill", (int64_t)totals->restarts[CAUSE_OOM_KILL]);
}

void metrics_write(FILE *out, const struct running_totals *totals, const struct top_sites *top,
                   const struct watch_health *health, uint64_t folder_bytes)
{
    put_sites(out, top);
    put_service(out, totals);
    put_single(out, "recorded_processes", health->recorded, "Processes that are being recorded.");
    put_single(out, "attached_processes_total", health->attached_total,
               "Processes whose recording has begun.");
    put_single(out, "refused_processes_total", health->refused_total,
               "Processes that could not be recorded.");
    put_single(out, "snapshots_total", health->snapshots_total, "Snapshots that --snapshot-at has taken.");
    put_single(out, "dropped_events_total", totals->lost_events, "Events that are missing from the traces.");
    put_single(out, "folder_bytes", folder_bytes, "The size of the folder's traces.");
    put_single(out, "folder_limit_bytes", health->keep_bytes, "The bound that --keep sets.");
}
