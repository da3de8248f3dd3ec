#include "attach/snapshot.h"

#include "attach/options.h"

int snapshot_main(int count, char **arguments)
{
    (void)count, (void)arguments;
    return EXIT_OWN_FAILURE;
}
