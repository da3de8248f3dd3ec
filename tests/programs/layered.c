// Has pools on top of malloc: one carves its chunks from a large block, and one passes malloc's blocks
// on.
#include <stdlib.h>

enum { ARENA_SIZE = 16 << 10, CHUNK_SIZE = 1000, CHUNKS = 12, OBJECT_SIZE = 20000 };

static char *volatile next;
static void *volatile kept;

#define APART __attribute__((noipa))

APART void new_arena(void)
{
    next = malloc(ARENA_SIZE);
    next += 64;
}

APART void *carve(size_t size)
{
    next += size;
    return next - size;
}

APART void give_back(void *chunk)
{
    kept = chunk;
}

APART void *pass_on(size_t size)
{
    return kept = malloc(size);
}

APART void *pass_on_resize(void *block, size_t size)
{
    return kept = realloc(block, size);
}

APART void pass_on_free(void *block)
{
    free(block);
    kept = NULL;
}

APART void keep_chunks(void)
{
    for (int i = 0; i < CHUNKS; i++)
        kept = carve(CHUNK_SIZE);
    give_back(carve(CHUNK_SIZE));
    kept = NULL;
}

APART void keep_object(void)
{
    pass_on_free(pass_on(OBJECT_SIZE / 4));
    kept = pass_on_resize(pass_on(OBJECT_SIZE / 2), OBJECT_SIZE);
}

// A third pool, which carves its chunks from one of the second's blocks.
APART void *carve_again(char *block, size_t size)
{
    return kept = block + size;
}

APART void keep_nested(void)
{
    kept = carve_again(pass_on(OBJECT_SIZE), CHUNK_SIZE);
}

APART void keep_plain(void)
{
    kept = malloc(5000);
}

int main(int argc, char **argv)
{
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        keep_plain();
        new_arena();
        keep_chunks();
        keep_object();
    }
    if (argc > 2)
        keep_nested();
    return 0;
}
