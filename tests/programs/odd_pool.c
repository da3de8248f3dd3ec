// A pool whose functions are static, cannot be patched, are the same code, or exist only as a copy.
#include "target.h"

static char memory[1 << 16];
static size_t used;

static FRAME void *take(size_t size)
{
    used += size;
    return memory + used - size;
}

FRAME void never_called(void *block)
{
    used -= block != NULL;
}

void same_code(void *block) __attribute__((alias("never_called")));

__attribute__((used)) static void *reshaped(size_t size) __asm__("reshaped.constprop.0");
static void *reshaped(size_t size)
{
    return memory + size;
}

__asm__(".text\n"
        ".globl too_short\n"
        ".type too_short, @function\n"
        "too_short: ret\n"
        ".size too_short, 1\n"
        "    mov %rdi, %rax\n"
        "    ret\n");

int main(void)
{
    begin();
    for (int i = 0; i < 1234; i++)
        keep(take(10));
    return finish();
}
