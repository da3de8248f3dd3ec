// Leaks through functions that a report should look past, and through one that only sounds like them.
#include "target.h"

#include <vector>

namespace shop
{
struct Cart {
    std::vector<int> items;
    __attribute__((noipa)) void reserve(size_t count)
    {
        items.reserve(count);
    }
};

__attribute__((noipa)) void copy_name(const char *name)
{
    keep(strdup(name));
}
} // namespace shop

FRAME void *xmalloc(size_t size)
{
    return keep(malloc(size));
}
FRAME void *helper_malloc(size_t size)
{
    return keep(malloc(size));
}
FRAME void by_xmalloc()
{
    keep(xmalloc(3003));
}
FRAME void first_by_helper()
{
    keep(helper_malloc(4004));
}
FRAME void second_by_helper()
{
    keep(helper_malloc(5005));
}
FRAME void lone_malloc()
{
    keep(malloc(6006));
}

int main()
{
    static char name[1001];
    shop::Cart cart;
    memset(name, 'n', sizeof name - 1);
    begin();
    cart.reserve(1000);
    shop::copy_name(name);
    by_xmalloc();
    first_by_helper();
    second_by_helper();
    lone_malloc();
    return finish();
}
