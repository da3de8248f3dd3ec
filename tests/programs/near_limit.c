// Sets a resource limit, before "ready" or after it, and then takes nearly all that the limit allows.
// usage: near_limit before|after LIMIT SPARE USE
//   LIMIT: as, data, memlock or nofile, which is to leave SPARE bytes or descriptors; nofile-soft keeps the
//   hard limit. USE is how they are taken.
#include "target.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { MIB = 1 << 20, NAMELESS_UID = 54321 };

static long spare;

static int is(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

static long status_bytes(const char *field)
{
    char text[4096] = "";
    int fd = open("/proc/self/status", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
    return atol(strstr(text, field) + strlen(field)) << 10;
}

static void limit_to(int resource, long soft, long hard)
{
    CHECK(setrlimit(resource, &(struct rlimit){soft, hard}) == 0);
}

// `size` and `data` are what the program had at its start.
static void set_limit(const char *limit, long size, long data)
{
    enum { STANDARD_FDS = 3 };
    if (is(limit, "as")) {
        limit_to(RLIMIT_AS, size + spare, size + spare);
    } else if (is(limit, "data")) {
        limit_to(RLIMIT_DATA, data + spare, data + spare);
    } else if (is(limit, "memlock")) {
        limit_to(RLIMIT_MEMLOCK, spare, spare);
        CHECK(getuid() != 0 || setuid(NAMELESS_UID) == 0);
    } else if (is(limit, "nofile") || is(limit, "nofile-soft")) {
        limit_to(RLIMIT_NOFILE, STANDARD_FDS + spare, STANDARD_FDS + spare * (is(limit, "nofile") ? 1 : 2));
    }
}

FRAME void leak_before(void)
{
    keep(malloc(1000));
}

FRAME void churn(void)
{
    for (int i = 0; i < 20000; i++)
        free(keep(malloc(32)));
}

static void *do_nothing(void *unused)
{
    return unused;
}

static void *leak_in_thread(void *unused)
{
    leak_before();
    return unused;
}

static void run_thread(void *(*function)(void *), size_t stack_size)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    CHECK(pthread_create(&thread, &attributes, function, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *map(size_t size)
{
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

// The library itself stays loaded, and takes less than the 2 MiB that are left.
static void take_memory(const char *use)
{
    size_t size = spare - 2L * MIB;
    void *block = NULL;
    if (is(use, "malloc"))
        keep(malloc(size));
    else if (is(use, "realloc"))
        keep(realloc(keep(malloc(100)), size));
    else if (is(use, "posix_memalign"))
        CHECK(posix_memalign(&block, 4096, size) == 0);
    else if (is(use, "mmap"))
        map(size);
    else if (is(use, "mremap"))
        CHECK(mremap(map(4096), 4096, size, MREMAP_MAYMOVE) != MAP_FAILED);
    else if (is(use, "sbrk"))
        CHECK(sbrk((intptr_t)size) != (void *)-1);
    else if (is(use, "stack"))
        run_thread(do_nothing, size);
    else if (is(use, "too-much"))
        CHECK(!malloc(2 * size) && errno == ENOMEM);
    else if (is(use, "most"))
        map(size - 22L * MIB);
    for (size_t taken = 0; is(use, "small-blocks") && taken < size; taken += 4096)
        keep(malloc(4096 - 16));
}

static void take_descriptors(long count)
{
    while (count--)
        CHECK(dup(0) >= 0);
}

// The thread's buffers are mapped while new mappings are locked.
static void take_locked_memory(void)
{
    run_thread(leak_in_thread, 64 << 10);
    map(spare - status_bytes("VmLck:"));
}

static void take(const char *use)
{
    enum { FEW = 100 };
    if (is(use, "descriptors")) {
        take_descriptors(spare);
    } else if (is(use, "descriptors-by-steps")) {
        take_descriptors(spare - FEW);
        say("crowded\n");
        while (!line_pending())
            churn();
        wait_line();
        take_descriptors(FEW);
    } else if (is(use, "lock-future") || is(use, "lock-future-later")) {
        CHECK(is(use, "lock-future") || mlockall(MCL_FUTURE) == 0);
        take_locked_memory();
    } else if (is(use, "lock-current")) {
        CHECK(mlockall(MCL_CURRENT) == 0);
    } else if (is(use, "lock-in-vain")) {
        CHECK(mlockall(MCL_CURRENT) == -1 && errno == ENOMEM);
    } else {
        take_memory(use);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 5);
    spare = atol(argv[3]);
    mallopt(M_ARENA_MAX, 1);
    free(keep(malloc(1)));
    long size = status_bytes("VmSize:"), data = status_bytes("VmData:");
    if (is(argv[1], "before"))
        set_limit(argv[2], size, data);
    CHECK(!is(argv[4], "lock-future") || mlockall(MCL_FUTURE) == 0);
    begin();
    leak_before();
    if (is(argv[1], "after"))
        set_limit(argv[2], size, data);
    take(argv[4]);
    churn();
    return finish();
}
