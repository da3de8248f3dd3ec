// usage: snapshot_heap SHAPE BLOCKS
// Links blocks of 100 bytes into a structure that `kept` holds, and loses a tenth of them as a list. Except
// in the shape "ordered", they are taken in random order. It then watches the clock, and prints the longest
// time that it did not run.
#include "scrub.h"
#include <sys/mman.h>

enum { SIZE = 100 };

struct item {
    struct item *links[3];
};

static void *volatile kept;

static void *link_list(struct item **items, long count)
{
    for (long i = 1; i < count; i++)
        items[i]->links[0] = items[i - 1];
    return items[count - 1];
}

// It is a ring, as std::list is, so there are two ways to each item.
static void *link_both_ways(struct item **items, long count)
{
    for (long i = 0; i < count; i++) {
        items[i]->links[0] = items[(i + count - 1) % count];
        items[i]->links[1] = items[(i + 1) % count];
    }
    return items[0];
}

// Each item also points to its parent, as in std::map.
static void *link_tree(struct item **items, long count)
{
    for (long i = 1; i < count; i++) {
        items[i]->links[0] = items[(i - 1) / 2];
        items[(i - 1) / 2]->links[2 - i % 2] = items[i];
    }
    return items[0];
}

// The table has a chain for each item, and takes the place of the first.
static void *link_table(struct item **items, long count)
{
    struct item **chains = keep(calloc((size_t)count, sizeof *chains));
    unsigned short seed[3] = {2};
    free(items[0]);
    for (long i = 1; i < count; i++) {
        struct item **chain = &chains[nrand48(seed) % count];
        items[i]->links[0] = *chain;
        *chain = items[i];
    }
    return chains;
}

FRAME void build(const char *shape, long count)
{
    static const struct {
        const char *name;
        void *(*link)(struct item **items, long count);
    } shapes[] = {{"ordered", link_list},
                  {"shuffled", link_list},
                  {"doubly", link_both_ways},
                  {"tree", link_tree},
                  {"table", link_table}};
    size_t size = (size_t)count * sizeof(struct item *);
    struct item **items = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned short seed[3] = {1};
    CHECK(items != MAP_FAILED);
    for (long i = 0, is_ordered = strcmp(shape, "ordered") == 0; i < count; i++) {
        long other = is_ordered ? i : nrand48(seed) % (i + 1);
        items[i] = items[other];
        items[other] = keep(calloc(1, SIZE));
    }
    link_list(items, count / 10);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        if (strcmp(shape, shapes[i].name) == 0)
            kept = shapes[i].link(items + count / 10, count - count / 10);
    }
    CHECK(kept);
    munmap(items, size);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 && atol(argv[2]) >= 10);
    build(argv[1], atol(argv[2]));
    scrub();
    for (say("ready\n");; wait_line()) {
        int64_t longest = 0;
        for (int64_t last = now_ns(), now; !line_pending(); last = now) {
            usleep(500);
            now = now_ns();
            longest = now - last > longest ? now - last : longest;
        }
        if (dprintf(STDOUT_FILENO, "%.1f\n", (double)longest / 1e6) < 0)
            return 0;
    }
}
