#include "reader/heapwalk/main.h"

int heapwalk_main(int count, char **arguments)
{
    (void)count, (void)arguments;
    return 2;
}
