// A feed's accounts as the live view lists them: summed by site, and for one site by stack.
#pragma once

#include "reader/analysis/call_tree.h"
#include "reader/analysis/sites.h"
#include "reader/analysis/trend.h"
#include "reader/live/feed.h"

enum order { BY_GROWTH, BY_LIVE_BYTES, BY_ALLOCATIONS, BY_ALLOCATION_RATE };

struct survey_request {
    uint32_t source;
    enum order order;
    const char *filter; // as for --focus; empty for none
    uint32_t opened; // an owner whose site's stacks are wanted, or ID_NONE
};

struct survey_row {
    uint32_t id; // a site's location, or a stack's node in `tree`
    uint32_t member; // one of its owners
    int64_t rank;
    struct live_sums sums;
    struct changes *changes; // only for a site, and NULL if it never held a block
};

typedef VECTOR(struct survey_row) survey_rows;

// Starts zeroed, and serves one feed.
struct survey {
    struct live_sums totals; // whatever the filter
    survey_rows rows, stacks; // both in the order that was asked for
    struct call_tree tree;

    struct sites sites;
    uint64_t definitions; // the feed's, when `sites` was made
    VECTOR(uint32_t) site_of_owner;
};

void survey_update(struct survey *survey, const struct feed *feed, const struct survey_request *request);
void survey_deinit(struct survey *survey);

// The row of an owner's site, or NULL.
const struct survey_row *survey_find(const struct survey *survey, uint32_t owner);

struct samples survey_samples(const struct book *book, const struct survey_row *row);
struct trend survey_trend(const struct book *book, const struct survey_row *row);
