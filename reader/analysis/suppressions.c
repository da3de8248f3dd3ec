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

static bool is_in_module(const struct profile *profile, uint32_t stack, const char *prefix)
{
    const struct frame *frame = &profile->frames.items[profile->stacks.items[stack].frame];
    return text_starts_with(path_file_name(profile_text(profile, profile->modules.items[frame->module].path)),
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
    free(stack->changes);
    stack->changes = NULL;
    if (stack->is_base)
        return;
    rule->bytes += bytes;
    rule->blocks += blocks;
    suppressions->bytes += bytes;
    suppressions->blocks += blocks;
}

static void apply_some(struct suppressions *suppressions, struct profile *profile, bool defaults)
{
    // A default must not hide a leak of many, such as files that are never closed.
    enum { MOST_ONE_TIME_BLOCKS = 32 };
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
    for (size_t i = 0; rules.count && i < profile->allocating.count; i++) {
        struct allocating_stack *stack = &profile->allocating.items[i];
        if (defaults && (!stack->costs.leaked_blocks || stack->costs.leaked_blocks > MOST_ONE_TIME_BLOCKS))
            continue;
        if (matches[stack->stack])
            suppress(suppressions, rules.items[matches[stack->stack] - 1], profile, stack);
        else if (pool && is_in_module(profile, stack->stack, "libstdc++.so") &&
                 is_in_module(profile, profile->stacks.items[stack->stack].parent, "ld-"))
            suppress(suppressions, pool, profile, stack);
    }
    vector_deinit(&patterns);
    vector_deinit(&rules);
}

void suppressions_apply(struct suppressions *suppressions, struct profile *profile)
{
    apply_some(suppressions, profile, false);
    apply_some(suppressions, profile, true);
}
