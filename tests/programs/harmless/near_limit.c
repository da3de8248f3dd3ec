// Waits close to a resource limit, and once released takes most of what was left.
#include "state.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>

enum { MIB = 1 << 20 };

static int ends[2];

static void limit(int resource, rlim_t value)
{
    CHECK(pipe(ends) == 0);
    if (setrlimit(resource, &(struct rlimit){value, value}) != 0)
        unsupported("setrlimit");
}

static void wait_for_release(void)
{
    CHECK(read(ends[0], &(char){0}, 1) == 1);
}

static void release(void)
{
    CHECK(write(ends[1], "x", 1) == 1);
}

static void limit_address_space(void)
{
    char pages[64] = "";
    CHECK(read(open("/proc/self/statm", O_RDONLY), pages, sizeof pages - 1) > 0);
    limit(RLIMIT_AS, atol(pages) * getpagesize() + 8L * MIB);
}

static void limit_locked_memory(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    limit(RLIMIT_MEMLOCK, 8L * MIB);
    CHECK(syscall(SYS_capget, &header, sets) == 0);
    sets[0].effective &= ~(1U << CAP_IPC_LOCK); // it lifts the limit
    CHECK(syscall(SYS_capset, &header, sets) == 0 && mlockall(MCL_FUTURE) == 0);
}

static long take_memory(void)
{
    wait_for_release();
    return mmap(NULL, 6L * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

static void limit_descriptors(void)
{
    limit(RLIMIT_NOFILE, has("usual") ? 1024 : 32);
}

static long take_descriptors(void)
{
    long count = 0;
    wait_for_release();
    while (dup(0) >= 0)
        count++;
    snprintf(details, sizeof details, "%ld descriptors", count);
    return count == 0;
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"RLIMIT_AS", limit_address_space, take_memory, release},
        {"RLIMIT_MEMLOCK", limit_locked_memory, take_memory, release},
        {"RLIMIT_NOFILE", limit_descriptors, take_descriptors, release},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
