// Loses blocks in each way that a suppression can name, and then a seeded random graph of blocks from five
// makers.
#include "scrub.h"
#include <malloc.h>
#include <new>
#include <pthread.h>

#define FRAME_CXX __attribute__((noinline))

namespace app
{
namespace
{
struct Cache {
    FRAME_CXX void fill(int size)
    {
        keep(malloc(size));
    }

    __attribute__((always_inline)) void warm_up(int size)
    {
        keep(malloc(size));
    }
};

FRAME_CXX void load(int count)
{
    keep(new int[count]);
}
} // namespace

template <class T> FRAME_CXX T *make()
{
    return static_cast<T *>(keep(new T));
}

FRAME_CXX void load_all()
{
    keep(malloc(23));
}
} // namespace app

FRAME void *zeroed(size_t size)
{
    return calloc(1, size);
}

FRAME void lose_by_each_allocator()
{
    void *block = nullptr;
    void *(*volatile through_pointer)(size_t) = malloc;
    keep(malloc(100));
    keep(through_pointer(150));
    keep(calloc(1, 200));
    keep(zeroed(250));
    keep(realloc(keep(malloc(1)), 400));
    keep(aligned_alloc(64, 832));
    CHECK(posix_memalign(&block, 64, 1600) == 0);
    keep(new (std::nothrow) char[3200]);
    keep(strdup(static_cast<const char *>(keep(const_cast<char *>("twelve bytes")))));
}

template <int N> FRAME_CXX void **maker(size_t size)
{
    return static_cast<void **>(keep(calloc(1, size + N)));
}

FRAME void lose_graph(unsigned seed)
{
    enum { NODES = 400, LINKS = 3 };
    void **(*const makers[])(size_t) = {maker<0>, maker<1>, maker<2>, maker<3>, maker<4>};
    void **nodes[NODES];
    for (void **&node : nodes) {
        int kind = rand_r(&seed) % 16;
        node = makers[kind < 4 ? kind : 4](33 + 16 * (rand_r(&seed) % 20));
    }
    for (int i = 0; i < NODES; i++) {
        for (int link = rand_r(&seed) % LINKS; link > 0; link--)
            nodes[i][link] = nodes[(i + NODES - 6 + rand_r(&seed) % 12) % NODES];
    }
    keep(nodes);
}

// A thread that has ended leaves no stale pointers in registers or in a stack.
static void *lose_all(void *seed)
{
    app::Cache cache;
    cache.fill(10);
    cache.warm_up(17);
    app::load(5);
    app::load_all();
    app::make<long>();
    lose_by_each_allocator();
    lose_graph(atoi(static_cast<char *>(seed)));
    scrub();
    return nullptr;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    CHECK(argc == 2 && pthread_create(&thread, nullptr, lose_all, argv[1]) == 0);
    CHECK(pthread_join(thread, nullptr) == 0);
}
