// The library's constructor, in which a program that was started or exec'd asks memattach for a session.
#include "preload/control/children.h"
#include "preload/control/handshake.h"
#include "preload/control/interface.h"
#include "preload/control/lifecycle.h"
#include "preload/hooks/environment.h"
#include "preload/hooks/requests.h"

#include <sys/auxv.h>

// The library is linked with -z initfirst, so this runs before all other constructors, even libc's, and their
// allocations are recorded. Under -p it finds no environment variables of ours, and leaves the start to
// memattach.
__attribute__((constructor)) static void start(int argument_count, char **arguments, char **environment)
{
    char address[HANDSHAKE_ADDRESS_SIZE];
    struct loaded_module vdso;
    if (page_size)
        return;
    page_size = getauxval(AT_PAGESZ);
    if (module_init_vdso(&vdso))
        system_clock = (clock_function *)module_symbol(&vdso, PLATFORM_VDSO_CLOCK).address;
    // This must happen here, while memattach delays forks: in glibc 2.28 to 2.35, registering a fork handler
    // can deadlock with another thread's fork.
    fork_handler_error = children_watch_forks();
    interface_init();
    if (!environment_take_ours(libc.initial_environment(argument_count, arguments, environment), address))
        return;
    long fd = request_send(address, &(struct library_request){REQUEST_START});
    if (fd >= 0)
        handshake_run(fd, address, REQUEST_START, true);
}

// The loader starts only one library first, and before glibc 2.34 that is libpthread. But each module calls
// this function, if it exists, before its constructors, and leaves their arguments in the registers.
__attribute__((visibility("default"))) void before_constructors(int argument_count, char **arguments,
                                                                char **environment) __asm__("__gmon_start__");

void before_constructors(int argument_count, char **arguments, char **environment)
{
    if (libc.initial_environment(argument_count, arguments, environment))
        start(argument_count, arguments, environment);
}
