// What the parts of the text report share.
#pragma once

#include "reader/report/report.h"
#include "reader/report/style.h"

struct page {
    const struct report *report;
    const struct profile *profile;
    FILE *out;
    struct style style;
};

// A function and where it is, after `lead` and without a newline. `emphasis` may be "".
void page_put_frame(const struct page *page, const char *lead, const struct location *location,
                    const char *emphasis);

// For a sampled trace, the error of this cost and a space.
void page_put_error(const struct page *page, const struct costs *costs, enum cost_kind kind);

void page_put_sites(const struct page *page);
void page_put_groups(const struct page *page);
void page_put_account(const struct page *page);
void page_put_other_sources(const struct page *page);
void page_put_tree(const struct page *page);
