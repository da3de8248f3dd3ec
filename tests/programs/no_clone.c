// To preload into memattach, which then cannot start its tracer, and makes the ptrace calls itself as under
// Yama.
#include <errno.h>

int clone(void);

int clone(void)
{
    errno = EAGAIN;
    return -1;
}
