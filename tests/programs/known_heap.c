// Builds a heap in which each size has one reachability, prints malloc's own figures, and waits. Each
// argument is a quirk: threads, big (a thread's arena of several heaps), sbrk, no-brk, no-clone, tuned,
// imitation, busy, or a kind of damage.
#include "scrub.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { THREADS = 3, PAGE = 4096 };

static char **quirks;
static void *volatile anchors[THREADS + 1], *volatile aligned, *volatile mapped;
static pthread_barrier_t built;
static volatile sig_atomic_t children_seen;

static int has(const char *quirk)
{
    char **word = quirks;
    while (*word && strcmp(*word, quirk) != 0)
        word++;
    return *word != NULL;
}

FRAME void *chain(void *rest, int count, size_t size)
{
    for (int i = 0; i < count; i++) {
        void *volatile *node = keep(calloc(1, size));
        node[1] = rest;
        rest = (void *)node;
    }
    return rest;
}

// Into the thread's cache, the fastbins and the other bins.
FRAME void *leave_holes(void *rest)
{
    void *holes[300];
    for (size_t i = 0; i < 300; i++) {
        holes[i] = keep(malloc((size_t[]){24, 72, 504, 5000}[i % 4]));
        rest = chain(rest, 1, 136);
    }
    for (size_t i = 300; i-- > 0;)
        free(holes[i]);
    // The large ones have emptied the fastbins.
    for (size_t i = 0; i < 30; i++)
        holes[i] = keep(malloc(24));
    for (size_t i = 0; i < 30; i++)
        free(holes[i]);
    return rest;
}

FRAME void build(intptr_t index)
{
    anchors[index] = chain(NULL, has("big") && index == 1 ? 70000 : 1000, 1000);
    for (int i = 0; i < 500; i++) {
        chain(NULL, 1, 3000);
        if (index == 0 && i % 100 == 50 && has("sbrk"))
            memset(sbrk(PAGE + 8 * i), 'x', PAGE);
    }
    for (int i = 0; i < 10; i++) {
        chain(chain(NULL, 20, 328), 1, 344);
        void *volatile *last = chain(NULL, 1, 360);
        last[1] = chain((void *)last, 2, 360);
    }
    anchors[index] = leave_holes(anchors[index]);
}

// While malloc empties a fastbin, only a register leads to the rest of it.
static void refill_fastbin(void)
{
    static void *volatile blocks[20000];
    for (size_t i = 0; i < 20000; i++)
        blocks[i] = keep(malloc(40));
    for (size_t i = 0; i < 20000; i++) {
        free(blocks[i * 7 % 20000]);
        blocks[i * 7 % 20000] = NULL;
    }
    free(keep(malloc(2000)));
}

static void *work(void *index)
{
    build((intptr_t)index);
    scrub();
    pthread_barrier_wait(&built);
    while (has("busy") && index == (void *)1)
        refill_fastbin();
    for (unsigned seed = (unsigned)(intptr_t)index; has("busy");) {
        void *volatile blocks[64];
        for (size_t i = 0; i < 64; i++)
            blocks[i] = keep(calloc(1, i ? 16 * (rand_r(&seed) % 16) + 1 : 8 << rand_r(&seed) % 16));
        for (size_t i = 0; i < 64; i++)
            free(blocks[i * 5 % 64]);
    }
    for (;;)
        pause();
}

FRAME void damage(void)
{
    void *volatile *blocks[12];
    size_t size = has("overflow") ? 2024 : 104;
    for (size_t i = 0; i < 12; i++)
        blocks[i] = keep(malloc(size));
    for (size_t i = 0; i < 12 && !has("overflow"); i++)
        free((void *)blocks[i]);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): on purpose
    memset(keep((void *)blocks[has("stale-write-cache") ? 3 : 9]), 'x', has("overflow") ? size + 8 : 8);
}

static void report(void)
{
    char text[200];
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 info = mallinfo2();
#else
    struct mallinfo info = mallinfo();
#endif
    snprintf(text, sizeof text, "arena=%zu uordblks=%zu fordblks=%zu fsmblks=%zu hblks=%zu hblkhd=%zu\n",
             (size_t)info.arena, (size_t)info.uordblks, (size_t)info.fordblks, (size_t)info.fsmblks,
             (size_t)info.hblks, (size_t)info.hblkhd);
    say(text);
}

FRAME void build_mappings(void)
{
    mapped = chain(NULL, 2, 300 * PAGE - 16);
    aligned = keep(memalign(1 << 16, 1 << 20));
    chain(NULL, 1, 500 * PAGE - 16);
}

// Data that looks like the header of a mapped chunk, of the same size as two real ones.
FRAME void imitate_mapping(void)
{
    uint64_t *volatile data =
        mmap(NULL, 400UL * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED);
    data[7 * PAGE / 8 + 1] = 301 * PAGE + 2;
    data[8 * PAGE / 8 + 5] = (uintptr_t)chain(NULL, 1, 1000);
    data = NULL;
}

static void forbid_clone(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                &(struct sock_fprog){sizeof code / sizeof *code, code}) == 0);
}

static void on_child(int number)
{
    children_seen = number;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_attr_t attributes;
    quirks = argv + (argc > 0);
    signal(SIGCHLD, on_child);
    void *volatile on_stack = chain(NULL, 7, 2008);
    if (has("no-brk"))
        CHECK(mmap((char *)sbrk(0) + PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
              MAP_FAILED);
    if (has("no-clone"))
        forbid_clone();
    if (has("tuned"))
        mallopt(M_MMAP_MAX, 4);
    if (has("imitation"))
        imitate_mapping();
    build_mappings();
    pthread_barrier_init(&built, NULL, has("threads") ? THREADS + 1 : 1);
    // Since glibc 2.42, gcore cannot read a stack that has a guard.
    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, 0);
    for (intptr_t i = 1; i <= THREADS && has("threads"); i++)
        CHECK(pthread_create(&thread, &attributes, work, (void *)i) == 0);
    build(0);
    pthread_barrier_wait(&built);
    if (has("overflow") || has("stale-write-cache") || has("stale-write-fastbin"))
        damage();
    else
        report();
    scrub();
    begin();
    CHECK(on_stack && !children_seen && waitpid(-1, NULL, WNOHANG) < 0);
    return finish();
}
