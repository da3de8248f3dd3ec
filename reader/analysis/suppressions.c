#include "reader/analysis/suppressions.h"

#include "reader/analysis/patterns.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>

// Not a pattern: the pool that libstdc++ sets aside for exceptions has no exported name.
static const char emergency_pool[] = "libstdc++'s emergency pool";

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
        // Files that were joined with cat have one at the start of each.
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
    static const char *const patterns[] = {
        "^_IO_file_doallocate$", "^_IO_wfile_doallocate$", "^setlocale$",     "^bindtextdomain$",
        "^textdomain$",          "^_dl_allocate_tls",      "^__tzfile_read$", "^tzset",
        "^__cxa_atexit$",        "^__nss_database_get$",   emergency_pool,
    };
    for (size_t i = 0; i < LENGTH(patterns); i++)
        vector_push(&suppressions->list, (struct suppression){must_strdup(patterns[i]), true});
}

static uint32_t module_of(const struct profile *profile, uint32_t stack)
{
    return profile->frames.items[profile->stacks.items[stack].frame].module;
}

static bool is_named(const struct profile *profile, size_t module, const char *prefix)
{
    return text_starts_with(path_file_name(profile_text(profile, profile->modules.items[module].path)),
                            prefix);
}

static void suppress(struct suppressions *suppressions, struct suppression *rule, struct profile *profile,
                     struct allocating_stack *stack)
{
    struct costs *totals = stack->is_base ? &profile->base_totals : &profile->totals;
    uint64_t bytes = stack->costs.of[COST_LEAKED], blocks = stack->costs.leaked_blocks;
    totals->of[COST_LEAKED] -= bytes;
    totals->leaked_blocks -= blocks;
    stack->costs.of[COST_LEAKED] = stack->costs.leaked_blocks = 0;
    totals->of[COST_UNREACHABLE] -= stack->costs.of[COST_UNREACHABLE];
    totals->unreachable_blocks -= stack->costs.unreachable_blocks;
    totals->indirectly_unreachable -= stack->costs.indirectly_unreachable;
    stack->costs.of[COST_UNREACHABLE] = stack->costs.unreachable_blocks =
        stack->costs.indirectly_unreachable = 0;
    free(stack->changes);
    stack->changes = NULL;
    if (stack->is_base)
        return;
    rule->bytes += bytes;
    rule->blocks += blocks;
    suppressions->bytes += bytes;
    suppressions->blocks += blocks;
}

// Enters rules for the allocating stacks that have none yet.
static void match_some(const struct suppressions *suppressions, const struct profile *profile, bool defaults,
                       struct suppression **rule_of)
{
    word_list patterns = {0};
    VECTOR(struct suppression *) rules = {0};
    struct suppression *pool = NULL;
    vector_for_each(rule, &suppressions->list) {
        if (rule->is_default != defaults)
            continue;
        pool = text_equal(rule->pattern, emergency_pool) ? rule : pool;
        vector_push(&patterns, rule->pattern);
        vector_push(&rules, rule);
    }
    AUTO_FREE uint32_t *matches = patterns_match_stacks(&patterns, profile);
    AUTO_FREE bool *is_in_libstdcxx = must_calloc(profile->modules.count, sizeof(bool));
    for (size_t i = 0; pool && i < profile->modules.count; i++)
        is_in_libstdcxx[i] = is_named(profile, i, "libstdc++.so");
    for (size_t i = 0; rules.count && i < profile->allocating.count; i++) {
        uint32_t stack = profile->allocating.items[i].stack;
        if (!rule_of[i] && matches[stack])
            rule_of[i] = rules.items[matches[stack] - 1];
        else if (!rule_of[i] && is_in_libstdcxx[module_of(profile, stack)] &&
                 is_named(profile, module_of(profile, profile->stacks.items[stack].parent), "ld-"))
            rule_of[i] = pool;
    }
    vector_deinit(&patterns);
    vector_deinit(&rules);
}

struct suppression **suppressions_match(const struct suppressions *suppressions,
                                        const struct profile *profile)
{
    struct suppression **rule_of = must_calloc(profile->allocating.count, sizeof(struct suppression *));
    match_some(suppressions, profile, false, rule_of);
    // The defaults are about blocks of the heap.
    if (text_equal(profile_text(profile, profile->source), "heap"))
        match_some(suppressions, profile, true, rule_of);
    return rule_of;
}

void suppressions_apply(struct suppressions *suppressions, struct profile *profile)
{
    AUTO_FREE struct suppression **rule_of = suppressions_match(suppressions, profile);
    for (size_t i = 0; i < profile->allocating.count; i++) {
        struct allocating_stack *stack = &profile->allocating.items[i];
        if (suppression_takes(rule_of[i], stack->costs.leaked_blocks))
            suppress(suppressions, rule_of[i], profile, stack);
    }
}
