// Leaks below code that has no unwind data: once with a frame pointer, which leads on to the caller,
// and then with bp holding anything at all.
// build: gcc -O2 -g
// expect: leak_below_tidy_code 1500
// expect: enter_tidy_code 1500
// expect: leak_below_wild_code 5000
#include "target.h"

#include <sys/mman.h>

enum { PAGE = 4096 };

typedef void generated(void (*callee)(void), uintptr_t bp);

// push rbp; mov rbp, rsp; call rdi; pop rbp; ret
static const char tidy[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
// push rbp; mov rbp, rsi; call rdi; pop rbp; ret
static const char wild[] = "\x55\x48\x89\xf5\xff\xd7\x5d\xc3";

FRAME void leak_below_tidy_code(void)
{
    keep(malloc(1500));
}
FRAME void leak_below_wild_code(void)
{
    keep(malloc(1000));
}

FRAME void enter_tidy_code(generated *code)
{
    code(leak_below_tidy_code, 0);
    keep(code);
}

int main(void)
{
    char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t stack = (uintptr_t)&page & -8UL;
    const uintptr_t wild_values[] = {0, 12345, -8UL, stack + (32 << 20), (uintptr_t)page + PAGE - 8};
    memcpy(page, tidy, sizeof tidy);
    memcpy(page + 64, wild, sizeof wild);
    begin();
    enter_tidy_code((generated *)page);
    for (size_t i = 0; i < sizeof wild_values / sizeof *wild_values; i++)
        ((generated *)(page + 64))(leak_below_wild_code, wild_values[i]);
    return finish();
}
