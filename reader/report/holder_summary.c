#include "reader/report/holder_summary.h"

#include "share/util/text.h"

static int compare_ranked(const void *first, const void *second)
{
    const struct ranked_path *a = first, *b = second;
    return a->weight != b->weight ? COMPARE(b->weight, a->weight) : COMPARE(a->path, b->path);
}

static bool is_garbage(const struct profile *profile, const struct holder_paths *paths, uint32_t path)
{
    while (paths->list.items[path].parent)
        path = paths->list.items[path].parent;
    return text_ends_with(profile_text(profile, paths->list.items[path].step), " garbage]");
}

// A script's garbage swings between nothing and the size of its live heap, so it would be first by chance.
static void lead_with_a_holder(struct holder_summary *summary, const struct profile *profile)
{
    vector_for_each(ranked, &summary->ranked) {
        if (is_garbage(profile, &summary->paths, ranked->path))
            continue;
        struct ranked_path first = *ranked, *items = summary->ranked.items;
        memmove(items + 1, items, (size_t)(ranked - items) * sizeof first);
        items[0] = first;
        break;
    }
}

void holder_summary_init(struct holder_summary *summary, const struct report *report, bool by_own)
{
    *summary = (struct holder_summary){holder_paths_of(report->profile, report->cost)};
    for (const struct holder_path *path = summary->paths.list.items + 1;
         path <= vector_last(&summary->paths.list); path++) {
        struct held_sum now = by_own ? path->own : path->held, base = by_own ? path->base : path->base_held;
        uint64_t a = cost_is_count(report->cost) ? now.blocks : now.bytes;
        uint64_t b = cost_is_count(report->cost) ? base.blocks : base.bytes;
        if (by_own ? a != b : a || b)
            vector_push(&summary->ranked, (struct ranked_path){MAXIMUM(a, b) - MINIMUM(a, b),
                                                               (uint32_t)(path - summary->paths.list.items)});
    }
    vector_sort(&summary->ranked, compare_ranked);
    lead_with_a_holder(summary, report->profile);
}

void holder_summary_deinit(struct holder_summary *summary)
{
    holder_paths_deinit(&summary->paths);
    vector_deinit(&summary->ranked);
}

word_list holder_steps(const struct profile *profile, const struct holder_paths *paths, uint32_t path)
{
    word_list steps = {0};
    for (uint32_t at = path; at; at = paths->list.items[at].parent)
        vector_push(&steps, NULL);
    for (size_t i = steps.count; i-- > 0; path = paths->list.items[path].parent)
        steps.items[i] = profile_text(profile, paths->list.items[path].step);
    return steps;
}

char *holder_steps_text(const word_list *steps)
{
    buffer text = {0};
    vector_for_each(step, steps) {
        AUTO_FREE char *name = text_printable(*step);
        const char *separator = step == steps->items ? "" : text_equal(name, STEP_ELEMENTS) ? " " : " . ";
        bool is_shared = steps->count > 1 && strstr(name, " + ");
        put_bytes(&text, separator, strlen(separator));
        put_bytes(&text, "(", is_shared);
        put_bytes(&text, name, strlen(name));
        put_bytes(&text, ")", is_shared);
    }
    put_bytes(&text, "", 1);
    return (char *)text.items;
}
