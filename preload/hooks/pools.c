#include "preload/hooks/pools.h"

#include "preload/hooks/api.h"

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
    api_forget_sources();
}

bool pools_may_be_in(const struct session *session, const struct exports *module)
{
    (void)session, (void)module;
    return false;
}
