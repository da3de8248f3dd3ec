#include "reader/analysis/stacks/suppressions.h"

#include "reader/analysis/load/load.h"
#include "reader/analysis/patterns.h"
#include "reader/analysis/stacks/held_blocks.h"
#include "share/util/files.h"
#include "share/util/ranges.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>

static const char *default_patterns[] = {
    "^_IO_file_doallocate$", "^_IO_wfile_doallocate$", "^setlocale$",     "^bindtextdomain$",
    "^textdomain$",          "^_dl_allocate_tls",      "^__tzfile_read$", "^tzset",
    "^__cxa_atexit$",        "^__nss_database_get$"};

void suppressions_deinit(struct suppressions *suppressions)
{
    vector_for_each(suppression, &suppressions->list)
        free(suppression->pattern);
    vector_deinit(&suppressions->list);
}

static char *trimmed(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && strchr(" \t", text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static bool read_line(struct suppressions *suppressions, char *line, struct error *error)
{
    // A '#' inside a word belongs to a name, as in {lambda()#1}.
    for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
        if (mark == line || strchr(" \t", mark[-1])) {
            *mark = '\0';
            break;
        }
    }
    line = trimmed(line);
    if (!*line)
        return true;
    bool is_leak = strncasecmp(line, "leak", 4) == 0 && line[4 + strspn(line + 4, " \t")] == ':';
    const char *pattern = is_leak ? trimmed(strchr(line, ':') + 1) : "";
    if (!*pattern)
        return fail(error, "'%.100s' is no suppression; write leak:PATTERN, or start a comment with #", line);
    vector_push(&suppressions->list, (struct suppression){must_strdup(pattern)});
    return true;
}

bool suppressions_read(struct suppressions *suppressions, const char *path, struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t size = 0, number = 1;
    AUTO_FREE char *text = read_file_at(AT_FDCWD, path, &size);
    if (!text)
        return fail(error, "cannot read %s: %s; check its name", path, strerror(errno));
    if (strlen(text) != size)
        return fail(error, "%s is UTF-16, or no text at all; save it as UTF-8", path);
    for (char *line = text; *line; number++) {
        // Files that were joined with cat have a byte order mark at the start of each.
        line += text_starts_with(line, byte_order_mark) ? strlen(byte_order_mark) : 0;
        char *end = line + strcspn(line, "\r\n"),
             *next = end + (*end != '\0') + text_starts_with(end, "\r\n");
        *end = '\0';
        if (!read_line(suppressions, line, error))
            return fail(error, "%s:%zu: %s", path, number, error->text);
        line = next;
    }
    return true;
}

void suppressions_add_defaults(struct suppressions *suppressions)
{
    vector_push(&suppressions->list, (struct suppression){must_strdup(""), true});
}

static bool ends_in_module(const struct profile *profile, uint32_t stack, const char *prefix)
{
    uint32_t module = profile->frames.items[profile->stacks.items[stack].frame].module;
    return text_starts_with(path_file_name(profile_text(profile, profile->modules.items[module].path)),
                            prefix);
}

// The pool that libstdc++ reserves for exceptions has no exported name, so no pattern can match it.
static bool is_emergency_pool(const struct profile *profile, uint32_t stack)
{
    return ends_in_module(profile, stack, "libstdc++.so") &&
           ends_in_module(profile, profile->stacks.items[stack].parent, "ld-");
}

// Returns the costs that suppressing the blocks changes, negated.
static struct costs without(const struct costs *blocks)
{
    return (struct costs){
        {[COST_LEAKED] = -blocks->of[COST_LEAKED], [COST_UNREACHABLE] = -blocks->of[COST_UNREACHABLE]},
        .leaked_blocks = -blocks->leaked_blocks,
        .unreachable_blocks = -blocks->unreachable_blocks,
        .indirectly_unreachable = -blocks->indirectly_unreachable};
}

static void suppress(struct suppressions *suppressions, struct suppression *rule, struct profile *profile,
                     struct allocating_stack *stack, struct costs blocks)
{
    struct costs change = without(&blocks);
    costs_add(stack->is_base ? &profile->base_totals : &profile->totals, &change);
    costs_add(&stack->costs, &change);
    if (!stack->costs.of[COST_LEAKED]) {
        free(stack->changes);
        stack->changes = NULL;
    }
    if (stack->is_base)
        return;
    rule->bytes += blocks.of[COST_LEAKED];
    rule->blocks += blocks.leaked_blocks;
    suppressions->bytes += blocks.of[COST_LEAKED];
    suppressions->blocks += blocks.leaked_blocks;
}

static size_t count_user_rules(const struct suppressions *suppressions)
{
    return suppressions->list.count -
           (suppressions->list.count && vector_last(&suppressions->list)->is_default);
}

struct suppression **suppressions_match(const struct suppressions *suppressions,
                                        const struct profile *profile)
{
    size_t user_rules = count_user_rules(suppressions);
    // The defaults name functions that allocate, which a holder's name must not be taken for.
    struct suppression *defaults =
        user_rules < suppressions->list.count && profile_counts_heap(profile) && !profile->is_by_holder
            ? vector_last(&suppressions->list)
            : NULL;
    AUTO_FREE uint32_t *by_default = patterns_match_stacks(
        &(word_list){default_patterns, defaults ? LENGTH(default_patterns) : 0}, profile);
    struct suppression **rule_of = must_calloc(profile->allocating.count, sizeof(struct suppression *));
    for (size_t i = 0; i < profile->allocating.count && defaults; i++) {
        uint32_t stack = profile->allocating.items[i].stack;
        if (by_default[stack] || is_emergency_pool(profile, stack))
            rule_of[i] = defaults;
    }
    for (size_t i = 0; i < profile->traces.count && user_rules; i++) {
        vector_for_each(bucket, &profile->inputs[i].buckets) {
            uint32_t owner = input_owner(&profile->inputs[i], bucket);
            if (owner != ID_NONE && bucket->suppressed_by)
                rule_of[owner] = &suppressions->list.items[bucket->suppressed_by - 1];
        }
    }
    return rule_of;
}

struct block_counts suppression_bounds(const struct suppression *rule)
{
    // A default must not hide a leak of many blocks, such as those of files that are never closed.
    enum { MOST_ONE_TIME_BLOCKS = 48 };
    if (!rule)
        return (struct block_counts){1, 0};
    return rule->is_default ? (struct block_counts){1, MOST_ONE_TIME_BLOCKS}
                            : (struct block_counts){0, UINT64_MAX};
}

// Lists the held blocks of the stacks that no rule of the user's suppresses as a whole.
static held_list list_held(const struct suppressions *suppressions, const struct profile *profile,
                           struct suppression *const *rule_of)
{
    held_list held = {0};
    size_t kept = 0;
    for (size_t i = 0; i < profile->traces.count && count_user_rules(suppressions); i++)
        held_blocks_list(&held, &profile->inputs[i]);
    vector_for_each(blocks, &held) {
        if (!rule_of[blocks->owner] || rule_of[blocks->owner]->is_default)
            held.items[kept++] = *blocks;
    }
    held.count = kept;
    return held;
}

static size_t sample_at(const struct profile *profile, uint64_t time_us)
{
    size_t sample = 0;
    while (sample + 1 < profile->sample_count && profile->start_us + profile->sample_times[sample] < time_us)
        sample++;
    return sample;
}

void suppressions_apply(struct suppressions *suppressions, struct profile *profile)
{
    AUTO_FREE struct suppression **rule_of = suppressions_match(suppressions, profile);
    AUTO_FREE held_list held = list_held(suppressions, profile, rule_of);
    vector_for_each(blocks, &held) {
        struct allocating_stack *stack = &profile->allocating.items[blocks->owner];
        // A block that lends its bytes to a pool counts for less as leaked, and a damaged trace may say
        // anything.
        struct costs part = blocks->costs;
        part.of[COST_LEAKED] = MINIMUM(part.of[COST_LEAKED], stack->costs.of[COST_LEAKED]);
        part.leaked_blocks = MINIMUM(part.leaked_blocks, stack->costs.leaked_blocks);
        if (part.of[COST_UNREACHABLE] > stack->costs.of[COST_UNREACHABLE])
            continue;
        if (stack->changes)
            changes_add_at(&stack->changes, sample_at(profile, blocks->allocated_us),
                           (struct change){-part.of[COST_LEAKED]});
        suppress(suppressions, &suppressions->list.items[blocks->suppressed_by - 1], profile, stack, part);
    }
    for (size_t i = 0; i < profile->allocating.count; i++) {
        struct allocating_stack *stack = &profile->allocating.items[i];
        struct block_counts bounds = suppression_bounds(rule_of[i]);
        if (stack->costs.leaked_blocks >= bounds.fewest && stack->costs.leaked_blocks <= bounds.most)
            suppress(suppressions, rule_of[i], profile, stack, stack->costs);
    }
}

struct replay {
    struct observer observer;
    const struct profile *profile;
    struct range *scans; // for each trace, the bounds of the chunk that says which blocks are lost
};

static void pass_on(void *context, const struct observation *row)
{
    struct replay *replay = context;
    if (row->change->unreachable_blocks)
        replay->scans[row->trace - replay->profile->traces.items] =
            (struct range){row->start_us, row->end_us};
    replay->observer.observe(replay->observer.context, row);
}

void suppressions_replay(const struct suppressions *suppressions, const struct profile *profile,
                         const struct query *query, struct observer observer)
{
    AUTO_FREE struct suppression **rule_of = suppressions_match(suppressions, profile);
    AUTO_FREE held_list held = list_held(suppressions, profile, rule_of);
    AUTO_FREE struct range *scans = must_calloc(profile->traces.count, sizeof *scans);
    profile_replay(profile, query,
                   held.count ? (struct observer){pass_on, &(struct replay){observer, profile, scans}}
                              : observer);
    vector_for_each(blocks, &held) {
        struct costs change = without(&blocks->costs);
        struct range scan = scans[blocks->trace - profile->traces.items];
        if (scan.end)
            observer.observe(observer.context,
                             &(struct observation){blocks->owner, blocks->allocated_us, scan.start, scan.end,
                                                   &change, blocks->trace});
    }
}
