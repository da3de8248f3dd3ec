#include "preload/hooks/pools.h"

void hook_pool(struct call *call)
{
    (void)call;
}

void hook_api(struct call *call)
{
    (void)call;
}

void pools_begin(struct recorder *recorder)
{
    (void)recorder;
}

bool pools_may_be_in(const struct session *session, const struct exports *module)
{
    (void)session, (void)module;
    return false;
}
