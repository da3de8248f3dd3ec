// 64-bit hashing by folded multiplication. Needs no library, so preload/ may use it.
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_pair(uint64_t first, uint64_t second)
{
    __uint128_t product = (__uint128_t)(first ^ 0x6a09e667f3bcc909) * (second ^ 0x9e3779b97f4a7c15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    const uint8_t *at = bytes;
    for (hash ^= size; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        __builtin_memcpy(&word, at, 8);
        hash = hash_pair(hash ^ word, 0);
    }
    uint64_t tail = 0;
    while (size--)
        tail = tail << 8 | at[size];
    return hash_pair(hash ^ tail, 1);
}
