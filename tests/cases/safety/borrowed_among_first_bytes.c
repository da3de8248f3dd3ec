// Its only thread, which memattach must borrow, is nearly always among the bytes that a jump overwrites.
// build: gcc -O2 -g
// record: --pool 'slow: alloc=take(_,_,size)'
// report: --source=slow
// expect: leak_after_patching 64
#include "target.h"

// Its second instruction reads through all of `scanned`.
void *take(void *block, const char *scanned, size_t size, size_t scanned_size);
__asm__(".pushsection .text\n"
        ".type take, @function\n"
        "take: .cfi_startproc\n"
        "    nop\n"
        "    rep lodsb\n"
        "    mov %rdi, %rax\n"
        "    ret\n"
        ".cfi_endproc\n"
        ".size take, . - take\n"
        ".popsection\n");

static char zeros[4 << 20];

FRAME void leak_after_patching(void)
{
    keep(take(zeros + 64, zeros, 64, 0));
}

int main(void)
{
    say("ready\n");
    while (!line_pending())
        CHECK(take(zeros, zeros, 1, sizeof zeros) == zeros);
    wait_line();
    leak_after_patching();
    return finish();
}
