// Leaks through all eight forms of operator new, releases through all twelve
// forms of operator delete, and throws through operator new.
// build: g++ -O2 -g -std=c++17
// build: g++ -O2 -g -std=c++17 -static-libstdc++ -static-libgcc
// build: g++ -O2 -g -std=c++17 -ljemalloc
// build: g++ -O2 -g -std=c++17 -ltcmalloc_minimal
// expect: leak_new 1100
// expect: leak_new_array 2200
// expect: leak_new_nothrow 3300
// expect: leak_new_array_nothrow 4400
// expect: leak_new_aligned 5120
// expect: leak_new_array_aligned 6400
// expect: leak_new_aligned_nothrow 7680
// expect: leak_new_array_aligned_nothrow 8960
// expect: leak_in_new_handler 909
// expect: leak_after_throw 12345
// expect: clean_deletes 0
// expect: clean_throws 0
#include "target.h"
#include <new>

using std::nothrow;
static const std::align_val_t wide{256};
static volatile size_t too_big = SIZE_MAX / 4;

FRAME void leak_new()
{
    keep(operator new(1100));
}
FRAME void leak_new_array()
{
    keep(operator new[](2200));
}
FRAME void leak_new_nothrow()
{
    keep(operator new(3300, nothrow));
}
FRAME void leak_new_array_nothrow()
{
    keep(operator new[](4400, nothrow));
}
FRAME void leak_new_aligned()
{
    keep(operator new(5120, wide));
}
FRAME void leak_new_array_aligned()
{
    keep(operator new[](6400, wide));
}
FRAME void leak_new_aligned_nothrow()
{
    keep(operator new(7680, wide, nothrow));
}
FRAME void leak_new_array_aligned_nothrow()
{
    keep(operator new[](8960, wide, nothrow));
}
FRAME void leak_after_throw()
{
    keep(operator new(12345));
}

FRAME void clean_deletes()
{
    operator delete(keep(operator new(512)));
    operator delete(keep(operator new(1024)), 1024);
    operator delete(keep(operator new(1536, nothrow)), nothrow);
    operator delete[](keep(operator new[](2048)));
    operator delete[](keep(operator new[](2560)), 2560);
    operator delete[](keep(operator new[](3072, nothrow)), nothrow);
    operator delete(keep(operator new(512, wide)), wide);
    operator delete(keep(operator new(1024, wide)), 1024, wide);
    operator delete(keep(operator new(1536, wide, nothrow)), wide, nothrow);
    operator delete[](keep(operator new[](2048, wide)), wide);
    operator delete[](keep(operator new[](2560, wide)), 2560, wide);
    operator delete[](keep(operator new[](3072, wide, nothrow)), wide, nothrow);
}

struct Refuses {
    char payload[700];
    Refuses()
    {
        keep(this);
        throw 7;
    }
};

FRAME void clean_throws()
{
    int caught = 0;
    for (int i = 0; i < 100; i++) {
        try {
            keep(operator new(too_big));
        } catch (const std::bad_alloc &) {
            caught++;
        }
        try {
            keep(operator new[](too_big, wide));
        } catch (const std::bad_alloc &) {
            caught++;
        }
        try {
            keep(new Refuses);
        } catch (int) {
            caught++;
        }
        void *volatile none = operator new(too_big, nothrow);
        CHECK(none == nullptr);
    }
    CHECK(caught == 300);
}

FRAME void leak_in_new_handler()
{
    keep(operator new(909));
    std::set_new_handler(nullptr);
}

int main()
{
    begin();
    leak_new();
    leak_new_array();
    leak_new_nothrow();
    leak_new_array_nothrow();
    leak_new_aligned();
    leak_new_array_aligned();
    leak_new_aligned_nothrow();
    leak_new_array_aligned_nothrow();
    clean_deletes();
    clean_throws();
    std::set_new_handler(leak_in_new_handler);
    try {
        keep(operator new(too_big));
        CHECK(!"threw");
    } catch (const std::bad_alloc &) {
    }
    leak_after_throw();
    return finish();
}
