// Chooses the sites that get series of their own in Prometheus. Few are shown at once, a site keeps its place
// against one of about its size, and new names come at a bounded rate, since each stays in Prometheus for
// weeks.
#pragma once

#include "reader/analysis/running/totals.h"

enum { MOST_TOP_SITES = 40 };

struct top_site {
    uint64_t key, growth; // as in the site, at the last choice
    const struct running_site *site; // valid until the totals are next updated
};

// Starts zeroed.
struct top_sites {
    VECTOR(struct top_site) list;
    struct level others; // has no high
    uint64_t growth; // of all sites, at the last choice
    struct id_map named; // the keys of all that were ever shown
    uint64_t paid_until_us; // when the names so far are within the rate
};

void top_sites_choose(struct top_sites *top, const struct running_totals *totals, uint64_t now_us);
void top_sites_deinit(struct top_sites *top);
