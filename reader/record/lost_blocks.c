#include "reader/record/lost_blocks.h"

bool lost_blocks_find(struct ledger *ledger, const struct lost_blocks_request *request, struct error *error)
{
    (void)ledger, (void)request;
    return fail(error, "no scan");
}
