// The allocator is in the same file as its caller, so gcc keeps values across the calls in registers
// that a call normally clobbers.
// build: gcc -O2 -g
// expect: leak_keeping_registers 2400
#include "target.h"

#define KNOWN static __attribute__((noinline, noclone, used))

static char arena[1 << 16];
static size_t used, freed;

KNOWN void *je_malloc(size_t size)
{
    used += size;
    return arena + used - size;
}

KNOWN void je_free(void *block)
{
    freed += (size_t)((char *)block - arena);
}

FRAME double leak_keeping_registers(long a, long b, long c, long d, long e, long f, double x, double y)
{
    for (int i = 0; i < 100; i++) {
        je_free(je_malloc(8));
        a += b ^ (je_malloc(24) != NULL), b += c, c += d, d += e, e += f, f += i;
        x += y, y += 1;
    }
    return (double)(a + b + c + d + e + f) + x;
}

int main(void)
{
    begin();
    CHECK(leak_keeping_registers(1, 2, 3, 4, 5, 6, 7, 8) == 17776369570);
    return finish();
}
