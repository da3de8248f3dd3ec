// Destroying a mimalloc heap frees all its blocks, and no others. Deleting one frees none.
// build: gcc -O2 -g -pthread -lmimalloc
// expect: clean_requests 0
// expect: clean_failures 0
// expect: leak_from_deleted_heap 3000
// expect: leak_beside 50000
#include "target.h"

#include <mimalloc.h>
#include <pthread.h>

#if MI_MALLOC_VERSION >= 320
#define SET_DEFAULT(heap) mi_theap_set_default(mi_heap_theap(heap))
#define LASTING_HEAP mi_heap_main
#define HEAP_HAS mi_heap_contains
#else
#define SET_DEFAULT mi_heap_set_default
#define LASTING_HEAP mi_heap_get_backing
#define HEAP_HAS mi_heap_contains_block
#endif

static volatile size_t too_big = SIZE_MAX / 2;
static pthread_barrier_t both_done;

FRAME void leak_beside(void)
{
    keep(mi_malloc(500));
}

FRAME void clean_requests(mi_heap_t *heap)
{
    for (size_t size = 8; size < 3 << 20; size += size / 2) {
        keep(mi_heap_malloc(heap, size));
        keep(mi_heap_malloc_aligned(heap, size + 8, 256));
        keep(mi_heap_zalloc_aligned(heap, size, 8192));
        keep(mi_heap_malloc_aligned_at(heap, size + 24, 128, 24));
        keep(mi_heap_calloc_aligned_at(heap, 3, size, 64, 8));
        mi_free(keep(mi_heap_malloc(heap, size)));
        keep(mi_heap_realloc(heap, keep(mi_malloc(8)), size + 100));
    }
    SET_DEFAULT(heap);
    keep(mi_malloc(1000));
    SET_DEFAULT(LASTING_HEAP());
}

FRAME void clean_failures(void)
{
    CHECK(!mi_reallocf(keep(mi_malloc(100)), too_big));
    void *block = keep(mi_malloc(100));
    CHECK(!mi_expand(block, 100000) && mi_reallocarr(&block, too_big, 1) != 0);
    mi_free(block);
}

FRAME void leak_from_deleted_heap(void)
{
    mi_heap_t *heap = keep(mi_heap_new());
    keep(mi_heap_malloc(heap, 3000));
    mi_heap_delete(heap);
}

static void *serve(void *unused)
{
    for (int i = 0; i < 50; i++) {
        mi_heap_t *heap = keep(mi_heap_new());
        clean_requests(heap);
        leak_beside();
        mi_heap_destroy(heap);
    }
    // mimalloc 2.0 lets any heap take over the blocks of a thread that has ended, and destroys them with it.
    pthread_barrier_wait(&both_done);
    return unused;
}

static bool wipe(const mi_heap_t *heap, const mi_heap_area_t *area, void *block, size_t size, void *unused)
{
    (void)heap, (void)area, (void)unused;
    if (block)
        memset(block, 0xee, size);
    return true;
}

int main(void)
{
    pthread_t thread;
    pthread_barrier_init(&both_done, NULL, 2);
    // What an attach allocates must not be in this heap.
    mi_heap_t *first = keep(mi_heap_new());
    SET_DEFAULT(first);
    begin();
    CHECK(HEAP_HAS(first, keep(mi_malloc(10))));
    SET_DEFAULT(LASTING_HEAP());
    mi_heap_visit_blocks(first, true, wipe, NULL);
    mi_heap_destroy(first);
    CHECK(pthread_create(&thread, NULL, serve, NULL) == 0);
    serve(NULL);
    CHECK(pthread_join(thread, NULL) == 0);
    clean_failures();
    leak_from_deleted_heap();
    return finish();
}
