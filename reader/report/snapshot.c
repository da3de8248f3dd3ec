#include "reader/report/snapshot.h"

void snapshot_put_text(const struct page *page)
{
    (void)page;
}

void snapshot_put_json(const struct report *report)
{
    (void)report;
}
