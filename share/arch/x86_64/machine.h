// The constants and instructions of x86-64 that memattach, the library and the reader all use.
#pragma once

#include <elf.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MACHINE_ELF = EM_X86_64,
    // Bounds on the page size, for what must be laid out at compile time. The size itself is read at run
    // time.
    MACHINE_MIN_PAGE_SIZE = 4096,
    MACHINE_MAX_PAGE_SIZE = 4096,
    MACHINE_ADDRESS_BITS = 47, // of the addresses that the kernel gives a program by default
    MACHINE_HUGE_PAGE_SIZE = 2 << 20,
    MACHINE_RED_ZONE = 128,
    MACHINE_JUMP_SIZE = 5,
    MACHINE_BREAKPOINT = 0xcc,
    MACHINE_COMPARED_BYTES = 16,
    // A thunk may lie this far from its function. It is half of a jump's reach, which leaves the other half
    // for the operands of the instructions that move into the thunk.
    MACHINE_THUNK_REACH = 1 << 30,
};

// The name and number of the system call in which our code waits. Newer architectures have only ppoll.
#define MACHINE_POLL_CALL "poll", SYS_poll
// The flag by which an old LuaJIT asks mmap for low addresses.
#define MACHINE_MAP_LOW MAP_32BIT

#define MACHINE_NAME "x86-64"
// The kernel picks this clock source only when the counter agrees across all processors.
#define MACHINE_COUNTER_SOURCE "tsc"

// Reads the time-stamp counter. That happens before any later store is visible, but perhaps before an earlier
// load is done.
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

// Must follow every write to code. x86-64 keeps its instruction cache coherent, so this emits nothing.
static inline void machine_flush_code(uintptr_t start, size_t size)
{
    __builtin___clear_cache((char *)start, (char *)start + size);
}

// gcc 12 considers a function that only calls __builtin_prefetch free of effects, and drops its calls.
static inline void machine_prefetch(const void *address)
{
    __asm__ volatile("prefetcht0 (%0)" : : "r"(address));
}

// Returns a bit for each of MACHINE_COMPARED_BYTES bytes that equals `value`. The bytes must be aligned to
// that size.
static inline unsigned machine_match_bytes(const void *bytes, uint8_t value)
{
    typedef char vector __attribute__((vector_size(MACHINE_COMPARED_BYTES), may_alias));
    return (unsigned)__builtin_ia32_pmovmskb128((vector)(*(const vector *)bytes == (char)value));
}
