// The library's constructor. Linked with -z initfirst, it runs before every other, libc's included,
// so that their allocations are recorded. Under -p it finds no variables of ours, and only returns.
#include "preload/environment.h"
#include "preload/follow.h"
#include "preload/interface.h"
#include "preload/join.h"

// glibc passes main's arguments to constructors; `environ` is not set yet.
__attribute__((constructor)) static void start(int argument_count, char **arguments, char **environment)
{
    char address[JOIN_ADDRESS_SIZE];
    follow_init();
    interface_init();
    // Any other array is one that setenv made, which another thread may free while we read it.
    if (environment == arguments + argument_count + 1 && environment_take_ours(environment, address))
        join_recording(address, JOIN_START);
}
