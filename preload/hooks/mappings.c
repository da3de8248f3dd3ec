#include "preload/hooks/mappings.h"

void hook_mapping(struct call *call)
{
    (void)call;
}
