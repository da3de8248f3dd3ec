#include "reader/report/findings.h"

#include "reader/analysis/stacks/sites.h"

#include <ctype.h>
#include <inttypes.h>

uint64_t report_running_pid(const struct report *report)
{
    const struct trace_facts *trace = report->profile->traces.items;
    return report->profile->traces.count == 1 && !trace_saw_process_end(trace) ? trace->pid : 0;
}

static void add(struct findings *findings, struct finding finding)
{
    finding.headline[0] = (char)toupper(finding.headline[0]);
    vector_push(&findings->list, finding);
}

static void add_collector(struct findings *findings, const struct report *report)
{
    struct one_process rss = report_rss(report);
    const struct collector_words *collector = collector_of(&rss.breakdown);
    struct unseen_growth growth = growth_in_collector(&rss.breakdown, rss.end_us);
    if (!growth.is_growing && !growth.record_for_us)
        return;
    AUTO_FREE char *step = collector_advice(collector->next_step, report_running_pid(report));
    AUTO_FREE char *doubt = collector_doubt(growth);
    char *advice = growth.is_growing ? must_asprintf("To see what is in it, %s.", step)
                                     : must_asprintf("It is %s. To see what is in it, %s.", doubt, step);
    add(findings,
        (struct finding){collector->name, growth, collector_headline(collector, growth), advice, ID_NONE});
}

static void add_own_mappings(struct findings *findings, const struct report *report)
{
    const struct profile *profile = report->profile;
    struct one_process rss = report_rss(report);
    struct unseen_growth growth = growth_in_own_mappings(&rss.breakdown, rss.end_us);
    if (!(growth.is_growing || growth.is_most) || !profile_counts_heap(profile))
        return;
    struct finding finding = {NULL, growth, own_mappings_headline(growth), .site = ID_NONE};
    if (rss.breakdown.mapping_stack != STACK_EMPTY) {
        AUTO(sites) sites = sites_find(profile);
        finding.site = sites_of_stack(&sites, rss.breakdown.mapping_stack);
    }
    finding.advice =
        must_strdup(finding.site == ID_NONE ? "It is static data, or no call was seen to map it. To see who "
                                              "touches it, record with --track=faults."
                                            : "The figures below leave it out. --source=mmap lists the "
                                              "mappings; to see who touches them, record "
                                              "with --track=faults.");
    add(findings, finding);
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    return COMPARE(b->growth.bytes_per_s, a->growth.bytes_per_s);
}

struct findings report_findings(const struct report *report)
{
    struct findings findings = {0};
    if (report->profile->has_base)
        return findings;
    add_collector(&findings, report);
    add_own_mappings(&findings, report);
    const struct trace_facts *trace = report->profile->one_process.trace;
    vector_for_each(finding, &findings.list) {
        AUTO_FREE char *headline = finding->headline;
        finding->headline =
            trace ? must_asprintf("%s (in pid %" PRIu64 ")", headline, trace->pid) : must_strdup(headline);
    }
    vector_sort(&findings.list, compare_findings);
    return findings;
}

void findings_deinit(struct findings *findings)
{
    vector_for_each(finding, &findings->list) {
        free(finding->headline);
        free(finding->advice);
    }
    vector_deinit(&findings->list);
}
