// To preload into memattach, which then waits for a line: after a thread was chosen, before that runs
// anything.
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t process_vm_writev(pid_t pid, const struct iovec *from, unsigned long from_count,
                          const struct iovec *to, unsigned long to_count, unsigned long flags)
{
    static int calls;
    char byte;
    if (calls++ == 0 && (write(STDOUT_FILENO, "chosen\n", 7) != 7 || read(STDIN_FILENO, &byte, 1) != 1))
        _exit(1);
    return syscall(SYS_process_vm_writev, pid, from, from_count, to, to_count, flags);
}
