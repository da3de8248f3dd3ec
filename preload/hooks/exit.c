#include "preload/hooks/exit.h"

void hook_exit(struct call *call)
{
    (void)call;
}
