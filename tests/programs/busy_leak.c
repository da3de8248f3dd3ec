// Two threads keep splitting and merging chunks, and keep adding to lists whose heads are in the heap. It
// also has lost blocks. Each list has 20,000 nodes of 200 bytes when it is ready.
#include "target.h"

#include <pthread.h>

enum { NODES = 20000, MOST_NODES = 4 * NODES, SLOTS = 4096, LOST = 100 };

struct node {
    struct node *older;
    char data[192];
};

struct owner {
    struct node *nodes;
    _Atomic long count;
} * first, *second;

static _Atomic int is_over;

static void *work(void *place)
{
    struct owner *owner = *(struct owner **)place = keep(calloc(1, sizeof *owner));
    void *slots[SLOTS] = {0};
    for (unsigned seed = 1, round = 0; !is_over; round++) {
        void **slot = &slots[rand_r(&seed) % SLOTS];
        free(*slot);
        *slot = keep(calloc(1, 300 + (size_t)rand_r(&seed) % 3000));
        if (owner->count < NODES || (round % 256 == 0 && owner->count < MOST_NODES)) {
            struct node *node = keep(calloc(1, sizeof *node));
            node->older = owner->nodes;
            __atomic_store_n(&owner->nodes, node, __ATOMIC_RELEASE);
            owner->count++;
        }
    }
    return NULL;
}

static void *talk(void *unused)
{
    while (!__atomic_load_n(&first, __ATOMIC_ACQUIRE) || !__atomic_load_n(&second, __ATOMIC_ACQUIRE) ||
           first->count < NODES || second->count < NODES)
        usleep(1000);
    begin();
    finish();
    is_over = 1;
    return unused;
}

int main(void)
{
    pthread_t thread;
    for (int i = 0; i < LOST; i++)
        keep(calloc(1, 72));
    CHECK(pthread_create(&thread, NULL, talk, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, work, &second) == 0);
    work(&first);
}
