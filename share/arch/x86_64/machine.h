// What all three parts need to know of the processor.
#pragma once

#include <elf.h>
#include <stdint.h>

enum {
    MACHINE_ELF = EM_X86_64,
    MACHINE_PAGE_SIZE = 4096,
    MACHINE_HUGE_PAGE_SIZE = 2 << 20,
    MACHINE_RED_ZONE = 128,
    MACHINE_JUMP_SIZE = 5,
    MACHINE_COMPARED_BYTES = 16,
    // How far from a function its thunk may lie: half of a jump's reach, which leaves the other
    // half for the operands of the instructions that move into the thunk.
    MACHINE_THUNK_REACH = 1 << 30,
};

#define MACHINE_NAME "x86-64"
// The kernel picks this clock source only when the counter agrees across all processors.
#define MACHINE_COUNTER_SOURCE "tsc"

// Read before any later store becomes visible, but perhaps before an earlier load is done.
static inline uint64_t machine_counter(void)
{
    uint32_t low, high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
}

// Nothing after this starts until everything before it is done.
static inline void machine_fence(void)
{
    __asm__ volatile("lfence" : : : "memory");
}

// gcc 12 finds a function that only calls __builtin_prefetch free of effects, and drops its calls.
static inline void machine_prefetch(const void *address)
{
    __asm__ volatile("prefetcht0 (%0)" : : "r"(address));
}

// A bit for each of MACHINE_COMPARED_BYTES bytes that equals `value`. They are aligned to that size.
static inline unsigned machine_match_bytes(const void *bytes, uint8_t value)
{
    typedef char vector __attribute__((vector_size(MACHINE_COMPARED_BYTES), may_alias));
    return (unsigned)__builtin_ia32_pmovmskb128((vector)(*(const vector *)bytes == (char)value));
}
