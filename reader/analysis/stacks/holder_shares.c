#include "reader/analysis/stacks/holder_shares.h"

#include "reader/analysis/stacks/sites.h"

static void add(struct holder_shares *shares, struct holder_share part)
{
    uint32_t index = id_map_intern(&shares->indexes, (uint64_t)part.subject << 32 | part.other,
                                   (uint32_t)shares->list.count);
    if (index >= shares->list.count) {
        vector_push(&shares->list, part);
        return;
    }
    shares->list.items[index].sum.bytes += part.sum.bytes;
    shares->list.items[index].sum.blocks += part.sum.blocks;
}

static int compare_shares(const void *first, const void *second)
{
    const struct holder_share *a = first, *b = second;
    return a->subject != b->subject       ? COMPARE(a->subject, b->subject)
           : a->sum.bytes != b->sum.bytes ? COMPARE(b->sum.bytes, a->sum.bytes)
                                          : COMPARE(a->other, b->other);
}

// Afterwards `indexes` gives each subject's first share.
static void rank(struct holder_shares *shares)
{
    vector_sort(&shares->list, compare_shares);
    id_map_clear(&shares->indexes);
    for (uint32_t i = 0; i < shares->list.count; i++)
        id_map_intern(&shares->indexes, shares->list.items[i].subject, i);
}

struct holder_shares holder_shares_by_owner(const struct holder_paths *paths,
                                            const uint32_t *subject_of_owner)
{
    struct holder_shares shares = {0};
    vector_for_each(link, &paths->links) {
        if (link->owner != ID_NONE && !link->is_base)
            add(&shares, (struct holder_share){subject_of_owner[link->owner], link->path, link->sum});
    }
    rank(&shares);
    return shares;
}

struct holder_shares holder_shares_by_path(const struct holder_paths *paths, const struct profile *profile,
                                           bool is_inclusive)
{
    AUTO(sites) sites = sites_find(profile);
    AUTO(holder_shares) by_stack = {0};
    struct holder_shares shares = {0};
    vector_for_each(link, &paths->links) {
        if (!link->is_base)
            add(&by_stack, (struct holder_share){link->path, link->stack, link->sum});
    }
    vector_for_each(share, &by_stack.list) {
        uint32_t site = share->other == ID_NONE ? ID_NONE : sites_of_stack(&sites, share->other);
        for (uint32_t path = share->subject; path; path = is_inclusive ? paths->list.items[path].parent : 0)
            add(&shares, (struct holder_share){path, site, share->sum});
    }
    rank(&shares);
    return shares;
}

void holder_shares_deinit(struct holder_shares *shares)
{
    vector_deinit(&shares->list);
    id_map_deinit(&shares->indexes);
}

struct share_run holder_shares_of(const struct holder_shares *shares, uint32_t subject)
{
    uint32_t first = id_map_find(&shares->indexes, subject);
    if (first == ID_NONE)
        return (struct share_run){0};
    struct share_run run = {shares->list.items + first};
    for (; first + run.count < shares->list.count && run.items[run.count].subject == subject; run.count++)
        run.bytes += run.items[run.count].sum.bytes;
    return run;
}
