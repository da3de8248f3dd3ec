// To preload into memattach, which it stops once: after a thread was chosen, before that runs anything.
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t process_vm_writev(pid_t pid, const struct iovec *from, unsigned long from_count,
                          const struct iovec *to, unsigned long to_count, unsigned long flags)
{
    static int calls;
    if (calls++ == 0)
        raise(SIGSTOP);
    return syscall(SYS_process_vm_writev, pid, from, from_count, to, to_count, flags);
}
