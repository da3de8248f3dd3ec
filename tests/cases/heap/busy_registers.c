// Until the first line, spins with known values in all sixteen AVX2 registers,
// the scratch integer registers, the x87 stack, the red zone, the rounding
// mode and (with BACKWARDS) the direction flag, and checks them after each
// spin. Needs AVX2, unless WITHOUT_AVX limits it to the SSE registers.
// build: gcc -O2 -g
// build: gcc -O2 -g -DBACKWARDS
// expect: leak_after_spin 3232
#include "target.h"

#ifdef BACKWARDS
#define SET_DIRECTION "std\n"
#define DIRECTION_FLAG 0x400
#else
#define SET_DIRECTION ""
#define DIRECTION_FLAG 0
#endif

#ifdef WITHOUT_AVX
#define MOVE_VECTOR "movdqu"
#define VECTOR "%xmm"
#define END_VECTORS ""
#else
#define MOVE_VECTOR "vmovdqu"
#define VECTOR "%ymm"
#define END_VECTORS "vzeroupper\n"
#endif

struct state {
    uint64_t ymm[16][4], red_zone[16], scratch[6];
    uint64_t x87, flags;
    uint32_t mxcsr, saved_mxcsr;
};

void spin(struct state *in, struct state *out);
__asm__(".text\n.type spin,@function\nspin: .cfi_startproc\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "  " MOVE_VECTOR " \\n*32(%rdi), " VECTOR "\\n\n"
        "  mov 512+\\n*8(%rdi), %rax\n  mov %rax, -128+\\n*8(%rsp)\n"
        ".endr\n"
        ".set at,640\n.irp r,rax,rdx,r8,r9,r10,r11\n  mov at(%rdi), %\\r\n.set at,at+8\n.endr\n"
        "fildq 688(%rdi)\nstmxcsr 708(%rsi)\nldmxcsr 704(%rdi)\n" SET_DIRECTION
        "mov $20000000, %ecx\n1: dec %ecx\njnz 1b\n"
        ".set at,640\n.irp r,rax,rdx,r8,r9,r10,r11\n  mov %\\r, at(%rsi)\n.set at,at+8\n.endr\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "  " MOVE_VECTOR " " VECTOR "\\n, \\n*32(%rsi)\n"
        "  mov -128+\\n*8(%rsp), %rax\n  mov %rax, 512+\\n*8(%rsi)\n"
        ".endr\n"
        "pushfq\n.cfi_adjust_cfa_offset 8\npopq 696(%rsi)\n.cfi_adjust_cfa_offset -8\n"
        "cld\nfistpq 688(%rsi)\nstmxcsr 704(%rsi)\nldmxcsr 708(%rsi)\n" END_VECTORS
        "ret\n.cfi_endproc\n.size spin,.-spin\n");

FRAME void leak_after_spin(void)
{
    keep(malloc(3232));
}

int main(void)
{
    struct state in, out;
    for (size_t i = 0; i < sizeof in; i++)
        ((unsigned char *)&in)[i] = i * 37 + i / 256 + 11;
    in.mxcsr = 0x7f80;
#ifdef WITHOUT_AVX
    for (int i = 0; i < 16; i++)
        in.ymm[i][2] = in.ymm[i][3] = 0;
#endif
    say("ready\n");
    while (!line_pending()) {
        memset(&out, 0, sizeof out);
        spin(&in, &out);
        CHECK(memcmp(in.ymm, out.ymm, sizeof in.ymm) == 0);
        CHECK(memcmp(in.red_zone, out.red_zone, sizeof in.red_zone) == 0);
        CHECK(memcmp(in.scratch, out.scratch, sizeof in.scratch) == 0);
        CHECK(in.x87 == out.x87 && in.mxcsr == out.mxcsr);
        CHECK((out.flags & 0x400) == DIRECTION_FLAG);
    }
    wait_line();
    leak_after_spin();
    return finish();
}
