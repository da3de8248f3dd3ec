// reports WHAT COUNT: tells memattach.h of that many "pools", "marks", or blocks of an "impossible" size.
#include "target.h"

#include <memattach.h>

static char pool[1], long_name[2000];

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    memset(long_name, 'x', sizeof long_name - 1);
    begin();
    for (long i = 0, count = strtol(argv[2], NULL, 10); i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "pool%ld", i);
        if (strcmp(argv[1], "pools") == 0)
            memattach_alloc(name, pool, pool, 100);
        else if (strcmp(argv[1], "marks") == 0)
            memattach_mark(long_name);
        else
            memattach_alloc("pool", pool, pool, 1UL << 48);
    }
    keep(malloc(100));
    return finish();
}
