#include "reader/live/survey.h"

#include "reader/analysis/patterns.h"

// Symbols come late, and can move a stack to another site.
static void find_sites(struct survey *survey, const struct feed *feed)
{
    if (!survey->sites.profile || survey->definitions != feed->definitions) {
        sites_deinit(&survey->sites);
        sites_init(&survey->sites, &feed->profile);
        survey->definitions = feed->definitions;
        survey->site_of_owner.count = 0;
    }
    for (size_t owner = survey->site_of_owner.count; owner < feed->owners.count; owner++)
        vector_push(&survey->site_of_owner, sites_of_stack(&survey->sites, feed->owners.items[owner].stack));
}

static struct survey_row *row_for(survey_rows *rows, struct id_map *indexes, uint32_t group, uint32_t id,
                                  uint32_t owner)
{
    uint32_t index = id_map_intern(indexes, (uint64_t)group << 32 | id, (uint32_t)rows->count);
    if (index == rows->count)
        vector_push(rows, (struct survey_row){id, owner});
    return &rows->items[index];
}

static int64_t rank_of(const struct live_sums *sums, enum order order)
{
    const uint64_t ranks[] = {[BY_GROWTH] = sums->recent_change,
                              [BY_LIVE_BYTES] = sums->live_bytes,
                              [BY_ALLOCATIONS] = sums->allocations,
                              [BY_ALLOCATION_RATE] = sums->recent_allocations};
    return (int64_t)ranks[order];
}

static int compare_rows(const void *first, const void *second)
{
    const struct survey_row *a = first, *b = second;
    if (a->rank != b->rank)
        return COMPARE(b->rank, a->rank);
    if (a->sums.live_bytes != b->sums.live_bytes)
        return COMPARE(b->sums.live_bytes, a->sums.live_bytes);
    return COMPARE(a->member, b->member);
}

static void sort_rows(survey_rows *rows, enum order order)
{
    vector_for_each(row, rows)
        row->rank = rank_of(&row->sums, order);
    vector_sort(rows, compare_rows);
}

// `matches` is by stack, or NULL for all.
static bool is_listed(const struct feed *feed, const struct survey_request *request, const uint32_t *matches,
                      uint32_t owner)
{
    const struct owner *traits = &feed->owners.items[owner];
    return traits->source == request->source && feed_book(feed)->accounts.items[owner].sums.allocations &&
           (!matches || matches[traits->stack]);
}

static void sum_by_site(struct survey *survey, const struct feed *feed, const struct survey_request *request,
                        const uint32_t *matches)
{
    const struct book *book = feed_book(feed);
    struct id_map indexes = {0};
    survey->totals = (struct live_sums){0};
    for (uint32_t owner = 0; owner < book->accounts.count; owner++) {
        const struct account *account = &book->accounts.items[owner];
        if (feed->owners.items[owner].source == request->source)
            live_sums_add(&survey->totals, &account->sums);
        if (!is_listed(feed, request, matches, owner))
            continue;
        struct survey_row *row =
            row_for(&survey->rows, &indexes, FRAME_NONE, survey->site_of_owner.items[owner], owner);
        live_sums_add(&row->sums, &account->sums);
        changes_add(&row->changes, account->changes, book->sample_count);
    }
    id_map_deinit(&indexes);
    sort_rows(&survey->rows, request->order);
}

static void sum_by_stack(struct survey *survey, const struct feed *feed, const struct survey_request *request,
                         const uint32_t *matches)
{
    const struct book *book = feed_book(feed);
    const uint32_t *sites = survey->site_of_owner.items;
    struct id_map indexes = {0};
    call_tree_init(&survey->tree, &feed->profile, MERGE_BY_LINE);
    for (uint32_t owner = 0; owner < book->accounts.count; owner++) {
        if (sites[owner] != sites[request->opened] || !is_listed(feed, request, matches, owner))
            continue;
        const struct owner *traits = &feed->owners.items[owner];
        uint32_t node = call_tree_enter(&survey->tree, traits->stack);
        struct survey_row *row = row_for(&survey->stacks, &indexes, traits->group, node, owner);
        live_sums_add(&row->sums, &book->accounts.items[owner].sums);
    }
    id_map_deinit(&indexes);
    sort_rows(&survey->stacks, request->order);
}

static void clear_rows(struct survey *survey)
{
    vector_for_each(row, &survey->rows)
        free(row->changes);
    survey->rows.count = survey->stacks.count = 0;
    call_tree_deinit(&survey->tree);
    survey->tree = (struct call_tree){0};
}

void survey_update(struct survey *survey, const struct feed *feed, const struct survey_request *request)
{
    const char *filter = request->filter;
    AUTO_FREE uint32_t *matches =
        *filter ? patterns_match_stacks(&(word_list){&filter, 1, 1}, &feed->profile) : NULL;
    clear_rows(survey);
    find_sites(survey, feed);
    sum_by_site(survey, feed, request, matches);
    if (request->opened != ID_NONE)
        sum_by_stack(survey, feed, request, matches);
}

void survey_deinit(struct survey *survey)
{
    clear_rows(survey);
    vector_deinit(&survey->rows);
    vector_deinit(&survey->stacks);
    sites_deinit(&survey->sites);
    vector_deinit(&survey->site_of_owner);
    *survey = (struct survey){{0}};
}

const struct survey_row *survey_find(const struct survey *survey, uint32_t owner)
{
    vector_for_each(row, &survey->rows) {
        if (owner < survey->site_of_owner.count && row->id == survey->site_of_owner.items[owner])
            return row;
    }
    return NULL;
}

struct samples survey_samples(const struct book *book, const struct survey_row *row)
{
    return samples_at(book->sample_times, book->sample_count, row->changes);
}

struct trend survey_trend(const struct book *book, const struct survey_row *row)
{
    struct samples samples = survey_samples(book, row);
    return trend_of(&samples, &(struct costs){{[COST_ALLOCATIONS] = row->sums.allocations},
                                              .frees = row->sums.frees,
                                              .last_allocation_us = row->sums.last_allocation_us});
}
