#include "reader/analysis/closing_lines.h"

#include "reader/analysis/unseen_growth.h"

#include <stdio.h>
#include <string.h>

// A trace holds only the breakdowns that differ from the one before.
static void take(void *context, const uint64_t *parts, uint64_t time_us)
{
    struct rss_breakdown *breakdown = context;
    if (memcmp(breakdown->parts, parts, sizeof breakdown->parts) == 0)
        return;
    memcpy(breakdown->parts, parts, sizeof breakdown->parts);
    breakdown_add_sample(breakdown, time_us, true);
}

static void add_line(struct control_message *message, const char *start, const char *rest)
{
    size_t used = strlen(message->command);
    snprintf(message->command + used, sizeof message->command - used, "%s%s\n", start, rest);
}

static void conclude(void *context, pid_t pid, struct control_message *message)
{
    const struct rss_breakdown *breakdown = context;
    struct unseen_growth collected = growth_in_collector(breakdown, message->totals.elapsed_us);
    struct unseen_growth own = growth_in_own_mappings(breakdown, message->totals.elapsed_us);
    bool has_ended = message->reason == END_EXITED || message->reason == END_SIGNALLED ||
                     message->reason == END_OOM_KILLED;
    if (collected.is_growing || collected.record_for_us) {
        AUTO_FREE char *headline = collector_headline(collector_of(breakdown), collected);
        AUTO_FREE char *step =
            collector_advice(collector_of(breakdown)->next_step, has_ended ? 0 : (uint64_t)pid);
        add_line(message, headline, "");
        if (collected.record_for_us) {
            AUTO_FREE char *doubt = collector_doubt(collected);
            add_line(message, "it is ", doubt);
        }
        add_line(message, "to see what is in it, ", step);
    }
    if (own.is_growing) {
        AUTO_FREE char *headline = own_mappings_headline(own);
        add_line(message, headline, "; the figures below leave it out");
    }
    // A runtime reads much of its code in as it starts.
    bool is_mostly_code =
        breakdown->samples.count &&
        breakdown_growth(breakdown, RSS_FILES) > breakdown_growth(breakdown, RSS_TOTAL) / 2 &&
        breakdown->has_collector;
    message->totals.rss_is_explained = collected.is_growing || collected.record_for_us || collected.is_most ||
                                       own.is_growing || is_mostly_code;
}

struct rss_judge closing_lines_judge(void)
{
    static struct rss_breakdown breakdown;
    return (struct rss_judge){take, conclude, &breakdown};
}
