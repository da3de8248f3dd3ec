// Builds a healthy heap with all that makes one hard to read, prints what it has lost, and waits. Each
// argument is a quirk: guards, fork, churn, blocked, newer, or a change of layout that only `newer` excuses.
#include "scrub.h"
#include <gnu/libc-version.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

enum { PAGE = 4096, GUARD_INSTALL = 102, SMALLEST_HOLE = 592, HOLES = 15, ENDED = 6, SIZE = 300000 };

static char **quirks;
static void *volatile kept[1024];
static size_t kept_count, lost_blocks, lost_usable, lost_bytes;
static sem_t turns[HOLES], is_done;
static pthread_barrier_t all_ended;
// This puts glibc's thread-local data far from the thread pointer.
static __thread volatile char ballast[100000];

static int has(const char *quirk)
{
    char **word = quirks;
    while (*word && strcmp(*word, quirk) != 0)
        word++;
    return *word != NULL;
}

// The first words may have been links of a free chunk, which would point into a neighbour.
static void *hold(void *block)
{
    memset(keep(block), 0, 4 * sizeof block);
    return kept[__sync_fetch_and_add(&kept_count, 1)] = keep(block);
}

FRAME void *lose(void *block, size_t size)
{
    __sync_fetch_and_add(&lost_blocks, 1);
    __sync_fetch_and_add(&lost_bytes, size);
    __sync_fetch_and_add(&lost_usable, malloc_usable_size(keep(block)));
    return block;
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

FRAME void fill_cache(void)
{
    static const size_t sizes[] = {24, 120, 152, 1000, 1032, 1500, 20000, 30000, 200000};
    void *volatile blocks[20];
    for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++) {
        size_t count = sizes[size] > 1032 ? 3 : 20;
        for (size_t i = 0; i < count; i++)
            blocks[i] = keep(malloc(sizes[size]));
        for (size_t i = 0; i < count; i++)
            free(blocks[i]), blocks[i] = NULL;
    }
}

static void *cache_in_hole(void *turn)
{
    ballast[0] = 1;
    await(turn);
    void *volatile blocks[5];
    for (size_t i = 0; i < 5; i++)
        blocks[i] = keep(malloc(1000));
    for (size_t i = 0; i < 5; i++)
        free(blocks[i]), blocks[i] = NULL;
    scrub();
    sem_post(&is_done);
    for (;;)
        pause();
}

// Where there is one arena, each thread's cache is cut from a free chunk that is a little larger than the one
// before. malloc hands out all of a chunk that is 16 bytes too large.
FRAME void make_caches_in_holes(void)
{
    pthread_t thread;
    for (size_t i = 0; i < HOLES; i++) {
        sem_init(&turns[i], 0, 0);
        CHECK(pthread_create(&thread, NULL, cache_in_hole, &turns[i]) == 0);
    }
    for (size_t i = 0; i < HOLES; i++) {
        void *volatile wide = keep(malloc(2008 + SMALLEST_HOLE + 16 * i));
        hold(malloc(2008));
        free(wide);
        hold(malloc(2008));
        sem_post(&turns[i]);
        await(&is_done);
    }
}

// These are the guards of coroutines' stacks, and a table that has been made constant.
FRAME void protect_pages(size_t size)
{
    for (int kind = 0; kind < 4; kind++) {
        void *volatile *block = hold(memalign(PAGE, size));
        block[1] = kind < 2 ? keep(calloc(1, 100)) : NULL;
        block[size / sizeof *block - 1] = keep(calloc(1, 100));
        if (kind < 2)
            CHECK(mprotect((void *)block, kind ? size : PAGE, kind ? PROT_READ : PROT_NONE) == 0);
        else if (kind == 2 && has("guards"))
            CHECK(madvise((void *)block, PAGE, GUARD_INSTALL) == 0 || errno == EINVAL);
        else if (kind == 3)
            CHECK(mprotect((char *)block + PAGE, PAGE, PROT_NONE) == 0);
    }
}

// If these come from an arena, no free chunk may ever have been in or next to them. Its links would be left
// in other blocks.
FRAME void lose_large(void)
{
    void *moving = keep(memalign(1 << 16, SIZE));
    hold(malloc(SIZE));
    lose(malloc(SIZE), SIZE);
    lose(realloc(moving, 10UL * SIZE), 10UL * SIZE);
    hold(malloc(2UL * SIZE));
}

FRAME void make_mappings(void)
{
    enum { LARGE = 40 << 20 };
    hold(malloc(SIZE));
    for (size_t alignment = 32; alignment <= 1 << 20; alignment *= 2) {
        hold(memalign(alignment, SIZE));
        hold(realloc(keep(memalign(alignment, SIZE)), 3UL * SIZE));
        hold(realloc(keep(memalign(alignment, 3UL * SIZE)), SIZE));
    }
    void *growing = keep(malloc(LARGE));
    for (size_t i = 1; i < 600; i++)
        growing = keep(realloc(growing, LARGE + i * PAGE));
    hold(growing);
}

static void *fill_arena(void *unused)
{
    for (int i = 0; i < 300; i++)
        hold(malloc(100000));
    protect_pages(32768);
    fill_cache();
    lose(calloc(1, 5000), 5000);
    scrub();
    sem_post(&is_done);
    for (;;)
        pause();
    return unused;
}

FRAME void lose_in_frame(void)
{
    void *volatile frame[1024];
    for (size_t i = 0; i < 10; i++)
        frame[i] = lose(calloc(1, 1000), 1000);
    (void)frame;
}

static void *lose_and_end(void *unused)
{
    lose_in_frame();
    pthread_barrier_wait(&all_ended);
    return unused;
}

// glibc keeps their stacks, side by side. Half of them have no guard.
FRAME void end_threads(void)
{
    pthread_t threads[ENDED];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_barrier_init(&all_ended, NULL, ENDED);
    for (size_t i = 0; i < ENDED; i++) {
        pthread_attr_setguardsize(&attributes, i < ENDED / 2 ? PAGE : 0);
        CHECK(pthread_create(&threads[i], &attributes, lose_and_end, NULL) == 0);
    }
    for (size_t i = 0; i < ENDED; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

static void *fill_cache_and_end(void *unused)
{
    for (size_t size = 24; size < 1032; size += 16) {
        void *volatile blocks[7];
        for (size_t i = 0; i < 7; i++)
            blocks[i] = keep(malloc(size));
        for (size_t i = 0; i < 7; i++)
            free(blocks[i]), blocks[i] = NULL;
    }
    return unused;
}

static void *churn(void *unused)
{
    pthread_t thread;
    while (pthread_create(&thread, NULL, fill_cache_and_end, NULL) == 0)
        pthread_join(thread, NULL);
    return unused;
}

// A stop would cut this write short, so memattach leaves the thread alone.
static void *block_in_write(void *unused)
{
    static char bytes[1 << 20];
    int ends[2];
    CHECK(pipe(ends) == 0);
    fill_cache();
    sem_post(&is_done);
    CHECK(write(ends[1], bytes, sizeof bytes) > 0);
    return unused;
}

static void pose_as_newer(void)
{
    char *version = (char *)gnu_get_libc_version(), *page = version - (uintptr_t)version % PAGE;
    CHECK(mprotect(page, (size_t)(version + 4 - page), PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    version[2] = version[3] = '9';
}

// Makes the block look free to all but the bins, as it would if they lay elsewhere.
FRAME void change_bins(void)
{
    uint64_t *volatile block = hold(malloc(5000));
    hold(malloc(5000));
    size_t words = malloc_usable_size(block) / sizeof *block;
    block[words - 1] = (words + 1) * sizeof *block;
    block[words] &= ~1UL;
}

FRAME void change_mapped_chunks(void)
{
    uint64_t *volatile block = hold(malloc(64 << 20));
    block[-2] = 48;
}

// Moves the words of the main thread's cache, if it has one. That is the block that its thread-local data
// leads to, and that leads to the block freed last.
FRAME void change_cache(void)
{
    static volatile uintptr_t freed;
    void *block = keep(malloc(24));
    freed = ~(uintptr_t)block;
    free(block);
    char *local = (char *)&errno, *end = sbrk(0);
    for (char **word = (char **)(local - (uintptr_t)local % 8) - 4; word < (char **)local + 24; word++) {
        if (*word < (char *)kept || *word > end - 800)
            continue;
        uintptr_t *cache = (uintptr_t *)*word;
        for (size_t i = 1; i < 20; i++) {
            if (cache[i] == ~freed)
                cache[i + 1] = cache[i], cache[i++] = 0;
        }
    }
}

static void start(void *(*work)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
}

int main(int argc, char **argv)
{
    char text[200];
    quirks = argv + (argc > 0);
    sem_init(&is_done, 0, 0);
    lose_large();
    make_caches_in_holes();
    protect_pages(32768);
    protect_pages(262144);
    make_mappings();
    start(fill_arena);
    await(&is_done);
    if (has("blocked")) {
        start(block_in_write);
        await(&is_done);
    }
    if (has("churn"))
        start(churn), start(churn);
    end_threads();
    if (has("bins"))
        change_bins();
    if (has("mapped-chunks"))
        change_mapped_chunks();
    if (has("cache"))
        change_cache();
    else if (!has("bins"))
        fill_cache();
    if (has("newer"))
        pose_as_newer();
    if (has("fork") && fork() != 0)
        pause();
    snprintf(text, sizeof text, "pid=%d blocks=%zu bytes=%zu usable=%zu\n", getpid(), lost_blocks, lost_bytes,
             lost_usable);
    say(text);
    scrub();
    begin();
    return finish();
}
