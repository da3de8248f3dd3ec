// Pauses nest, belong to one thread, hide no free, and hold although they began before the attach.
// build: gcc -O2 -g -pthread
// build: gcc -O2 -g -pthread -fPIC
// expect: hidden_from_the_start 0
// expect: hidden_on_a_thread 0
// expect: hidden_by_nesting 0
// expect: clean_while_paused 0
// expect: leak_on_another_thread 200
// expect: leak_after_resume 300
#include "../../../share/include/memattach.h"
#include "target.h"

static pthread_barrier_t barrier;

// NOLINTBEGIN(bugprone-macro-parentheses): it defines a function
#define ALLOCATES(name, size) \
    FRAME void *name(void) \
    { \
        return keep(malloc(size)); \
    }
// NOLINTEND(bugprone-macro-parentheses)

ALLOCATES(hidden_from_the_start, 10)
ALLOCATES(hidden_on_a_thread, 20)
ALLOCATES(hidden_by_nesting, 30)
ALLOCATES(clean_while_paused, 40)
ALLOCATES(leak_on_another_thread, 200)
ALLOCATES(leak_after_resume, 300)

static void *work(void *is_paused)
{
    if (is_paused)
        memattach_pause();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return is_paused ? hidden_on_a_thread() : leak_on_another_thread();
}

int main(void)
{
    pthread_t paused, other;
    pthread_barrier_init(&barrier, NULL, 3);
    memattach_pause();
    CHECK(pthread_create(&paused, NULL, work, &paused) == 0 && pthread_create(&other, NULL, work, NULL) == 0);
    pthread_barrier_wait(&barrier);
    begin();
    hidden_from_the_start();
    pthread_barrier_wait(&barrier);
    pthread_join(paused, NULL);
    pthread_join(other, NULL);
    memattach_resume();

    void *block = clean_while_paused();
    memattach_pause();
    memattach_pause();
    free(block);
    memattach_resume();
    hidden_by_nesting();
    memattach_resume();
    leak_after_resume();
    return finish();
}
