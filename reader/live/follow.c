#include "reader/live/follow.h"

bool live_follow(struct report_options *options, struct error *error)
{
    (void)options;
    return fail(error, "no view");
}
