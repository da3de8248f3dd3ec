// Loses a registry that holds entries, which it has added before and after a mark. Other entries of the same
// stack are lost on their own.
#include "memattach.h"
#include "scrub.h"

FRAME void **make_registry(void)
{
    return keep(calloc(8, sizeof(void *)));
}

FRAME void *make_entry(size_t size)
{
    return keep(calloc(1, size));
}

FRAME void fill(void)
{
    void *volatile *registry = (void *volatile *)make_registry();
    for (volatile size_t i = 0; i < 4; i++) {
        if (i == 2)
            memattach_mark("half");
        void *entry = make_entry((size_t[]){5000, 300, 7000, 400}[i]);
        if (i % 2 == 0)
            registry[i] = entry;
    }
}

int main(void)
{
    fill();
    scrub();
    begin();
    return finish();
}
