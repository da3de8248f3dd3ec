// Builds a heap in jemalloc whose lost blocks are known, and prints jemalloc's own statistics.
// The arguments are quirks: "threads", "busy", "explicit", "glibc", "fork", "double-free" and "unknown".
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

enum { THREADS = 3, HELD = 3000, LOST_EACH = 40, GLIBC_SIZE = 5000 };

// glibc's own, beside jemalloc's. A static program cannot have both.
__attribute__((weak)) void *__libc_calloc(size_t count, size_t size); // NOLINT

static const size_t lost_sizes[] = {440, 3000, 20000, 300000};
static void *volatile held[THREADS + 1], *volatile shared[64], *volatile in_glibc;
static _Atomic size_t lost_blocks, lost_bytes;
static pthread_barrier_t built;
static char **quirks;

static bool has(const char *quirk)
{
    for (char **next = quirks; *next; next++) {
        if (strcmp(*next, quirk) == 0)
            return true;
    }
    return false;
}

FRAME static void *new_block(size_t size, int flags)
{
    return mallocx(size, flags | MALLOCX_ZERO);
}

FRAME static void scrub(void)
{
    char frames[32 << 10];
    memset(frames, 0, sizeof frames);
    __asm__ volatile("" : : "r"(frames) : "memory");
}

// Freed blocks keep their pointers to lost ones, and the caches keep stale addresses of lost ones.
FRAME static void lose(int flags)
{
    for (size_t i = 0; i < sizeof lost_sizes / sizeof *lost_sizes * LOST_EACH; i++) {
        size_t size = lost_sizes[i / LOST_EACH];
        void **freed = new_block(i % 2 ? 200 : 100000, flags);
        dallocx(new_block(size, flags), flags);
        freed[3] = new_block(size, flags);
        lost_blocks++;
        lost_bytes += sallocx(freed[3], 0);
        dallocx(freed, flags);
    }
}

FRAME static void hold(size_t builder)
{
    for (size_t i = 0; i < HELD; i++) {
        size_t size = i % 500 ? 8 + i % 300 : i ? 17000 * i / 500 : 9 << 20;
        void **node = new_block(size, i % 7 ? 0 : MALLOCX_ALIGN(i % 49 ? 64 : 8192));
        // The link is in the last word, which a wrong size or offset would miss.
        node[sallocx(node, 0) / sizeof *node - 1] = held[builder];
        held[builder] = node;
    }
}

// Each block holds another, which looks lost if the first is taken for free. Blocks pass between threads.
FRAME static void churn(unsigned seed)
{
    for (void **blocks[500];;) {
        size_t size = 16 << rand_r(&seed) % 13, count = size > 4096 ? 20 : 500;
        for (size_t i = 0; i < count; i++) {
            blocks[i] = malloc(size);
            *blocks[i] = malloc(24);
        }
        for (size_t i = 0; i < count; i++) {
            void **block = __atomic_exchange_n(
                &shared[i % 64], i % 9 ? blocks[i] : realloc(blocks[i], 3 * size), __ATOMIC_ACQ_REL);
            blocks[i] = NULL;
            if (block)
                free(*block);
            free(block);
        }
    }
}

static void *run_thread(void *number)
{
    if (!has("busy"))
        lose(0);
    hold((size_t)number);
    scrub();
    pthread_barrier_wait(&built);
    if (has("busy"))
        churn((unsigned)(size_t)number);
    for (;;)
        pause();
}

static void *run_briefly(void *unused)
{
    free(new_block(100, 0));
    return unused;
}

FRAME static void use_glibc(void)
{
    void **first = __libc_calloc(1, GLIBC_SIZE), **second = new_block(64, 0),
         **lost = __libc_calloc(1, GLIBC_SIZE);
    in_glibc = first;
    *first = second;
    *second = __libc_calloc(1, GLIBC_SIZE);
    *(void *volatile *)lost = new_block(64, 0);
    lost_blocks += 2;
    lost_bytes += GLIBC_SIZE + 64;
}

// Shifts the fields of every extent's descriptor, as a later version might. The first is in the first
// mapping.
FRAME static void change_layout(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    uintptr_t ranges[256][2], count = 0;
    char line[512], mode[5];
    while (count < 256 && fgets(line, sizeof line, maps))
        count += sscanf(line, "%lx-%lx %4s", &ranges[count][0], &ranges[count][1], mode) == 3 && // NOLINT
                 strcmp(mode, "rw-p") == 0 && !strchr(line, '/');
    for (size_t i = 0; i < count; i++) {
        for (uintptr_t at = (ranges[i][0] + 0x1fffff) & ~0x1fffffUL; at < ranges[i][1]; at += 0x200000) {
            uint64_t *header = (uint64_t *)at;
            if (!header[0] || header[3] + header[4] != at + header[0])
                continue;
            for (uint64_t *extent = header + 16; (uintptr_t)extent < header[3]; extent += 16) {
                if (extent[1] >> 40 && extent[2] >= 4096 && extent[2] < 1UL << 32)
                    extent[0] <<= 5;
            }
        }
    }
}

static size_t statistic(const char *name)
{
    size_t value = 0, size = sizeof value;
    mallctl(name, &value, &size, NULL, 0);
    return value;
}

FRAME static void build(void)
{
    pthread_t thread;
    size_t threads = has("threads") || has("busy") ? THREADS : 0;
    pthread_barrier_init(&built, NULL, threads + 1);
    for (size_t i = 1; i <= threads; i++)
        pthread_create(&thread, NULL, run_thread, (void *)i);
    // Its cache stays in its stack, and the slots of that become one of the blocks below.
    pthread_create(&thread, NULL, run_briefly, NULL);
    pthread_join(thread, NULL);
    if (has("explicit")) {
        unsigned cache, arena;
        size_t size = sizeof cache;
        mallctl("tcache.create", &cache, &size, NULL, 0);
        mallctl("arenas.create", &arena, &size, NULL, 0);
        lose(MALLOCX_TCACHE(cache) | MALLOCX_ARENA(arena));
    }
    if (has("glibc"))
        use_glibc();
    if (!has("busy"))
        lose(0);
    hold(0);
    pthread_barrier_wait(&built);
    if (has("double-free")) {
        void *twice = new_block(48, 0), *between = new_block(48, 0);
        dallocx(twice, 0);
        dallocx(between, 0);
        dallocx(twice, 0);
    }
}

int main(int argc, char **argv)
{
    static char output[BUFSIZ];
    (void)argc;
    quirks = argv + 1;
    setvbuf(stdout, output, _IOLBF, sizeof output);
    build();
    if (has("fork") && fork())
        _exit(wait(NULL) < 0);
    uint64_t epoch = 1;
    mallctl("epoch", NULL, NULL, &epoch, sizeof epoch);
    printf("blocks=%zu bytes=%zu allocated=%zu internal=%zu active=%zu dirty=%zu\n", lost_blocks, lost_bytes,
           statistic("stats.allocated"), statistic("stats.arenas.4096.internal"), statistic("stats.active"),
           (statistic("stats.arenas.4096.pdirty") + statistic("stats.arenas.4096.pmuzzy")) * 4096);
    if (has("unknown"))
        change_layout();
    puts("ready");
    scrub();
    while (read(STDIN_FILENO, output, 1) > 0) {
    }
    return 0;
}
