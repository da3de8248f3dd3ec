// Keeps blocks of 1000 bytes from several functions in several members, for --holders. Some are older than an
// attach, and some are only reached through an older block.
#include "target.h"
#include <memattach.h>
#include <pthread.h>

struct note {
    struct note *next;
    char text[992];
};

struct registry {
    struct note *users, *notes, *jobs;
};

struct {
    struct note *early, *spare, *late;
    struct registry *registry;
    char *arena;
} state;

// A function would be the site of every block.
#define PUSH(list) \
    do { \
        struct note *note = keep(calloc(1, sizeof *note)); \
        note->next = *(list); \
        *(list) = note; \
    } while (0)

FRAME void add_early(void)
{
    PUSH(&state.early);
}

FRAME void add_user(void)
{
    PUSH(&state.registry->users);
}

FRAME void add_note(struct note **list)
{
    PUSH(list);
}

FRAME void add_late(void)
{
    PUSH(&state.late);
    PUSH(&state.registry->users);
}

FRAME void lose(void)
{
    keep(calloc(1, sizeof(struct note)));
}

FRAME void *arena_take(char *arena, size_t size)
{
    static size_t used;
    return keep(arena + (used += size) - size);
}

FRAME void add_chunk(void)
{
    keep(arena_take(state.arena, 100));
}

// What is left on this thread's stack holds nothing once it has ended.
FRAME void *run_jobs(void *result)
{
    pthread_setname_np(pthread_self(), "jobs");
    for (int i = 0; i < 20; i++)
        PUSH(&state.registry->jobs);
    for (int i = 0; i < 70; i++)
        lose();
    return result;
}

int main(void)
{
    pthread_t thread;
    state.registry = keep(calloc(1, sizeof *state.registry));
    for (int i = 0; i < 200; i++)
        add_early();
    begin();
    for (int i = 0; i < 300; i++)
        add_user();
    for (int i = 0; i < 150; i++)
        add_note(i % 3 ? &state.registry->notes : &state.spare);
    for (int i = 0; i < 500; i++)
        free(keep(malloc(sizeof(struct note))));
    state.arena = keep(calloc(1, 10000));
    for (int i = 0; i < 30; i++)
        add_chunk();
    CHECK(pthread_create(&thread, NULL, run_jobs, NULL) == 0 && pthread_join(thread, NULL) == 0);
    memattach_mark("late");
    for (int i = 0; i < 60; i++)
        add_late();
    return finish();
}
