// A bounds-checked cursor, for parsing all bytes that we did not write. A read past the end yields zeros and
// sets `failed`, so a parser checks only once, at its end. Needs no library, so preload/ may use it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const uint8_t *at, *end;
    bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){bytes, size ? (const uint8_t *)bytes + size : bytes, false};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->at = cursor->end;
    cursor->failed = true;
}

// Steps over the next `size` bytes and returns a cursor on them alone.
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->failed || size > cursor_left(cursor)) {
        cursor_fail(cursor);
        return *cursor;
    }
    struct cursor part = cursor_over(cursor->at, size);
    cursor->at = part.end;
    return part;
}

// Reads a little-endian integer of 1 to 8 bytes.
static inline uint64_t cursor_fixed(struct cursor *cursor, unsigned size)
{
    struct cursor part = cursor_take(cursor, size);
    uint64_t value = 0;
    for (unsigned i = 0; i < cursor_left(&part); i++)
        value |= (uint64_t)part.at[i] << (8 * i);
    return value;
}

static inline uint64_t cursor_leb128(struct cursor *cursor, unsigned *bits)
{
    uint64_t value = 0;
    for (*bits = 7; *bits <= 70 && cursor->at < cursor->end; *bits += 7) {
        uint8_t byte = *cursor->at++;
        value |= (uint64_t)(byte & 0x7f) << (*bits - 7);
        if (byte < 0x80)
            return value;
    }
    cursor_fail(cursor);
    return 0;
}

// Reads an unsigned LEB128 number.
static inline uint64_t cursor_varint(struct cursor *cursor)
{
    unsigned bits;
    return cursor_leb128(cursor, &bits);
}

static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
    return bits >= 64 ? (int64_t)value : (int64_t)(value << (64 - bits)) >> (64 - bits);
}

// Reads a signed LEB128 number.
static inline int64_t cursor_signed_varint(struct cursor *cursor)
{
    unsigned bits;
    uint64_t value = cursor_leb128(cursor, &bits);
    return sign_extend(value, bits);
}

// Reads a varint length, and returns a cursor on that many bytes.
static inline struct cursor cursor_counted(struct cursor *cursor)
{
    uint64_t size = cursor_varint(cursor);
    return cursor_take(cursor, size);
}
