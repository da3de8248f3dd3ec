// Reads a table row by row. Missing columns read as zeros, and unknown ones are skipped.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"

#include <endian.h>
#include <string.h>

struct table_reader {
    uint64_t rows_left;
    struct cursor columns[TABLE_MAX_COLUMNS];
    uint16_t present; // a bit for each column that is not empty
    uint64_t previous[TABLE_MAX_COLUMNS];
    struct cursor *whole; // the enclosing cursor, which fails if the table is damaged
};

static inline struct table_reader table_read(struct cursor *cursor)
{
    struct table_reader table = {.rows_left = cursor_varint(cursor), .whole = cursor};
    uint64_t column_count = cursor_varint(cursor);
    for (uint64_t i = 0; i < column_count && !cursor->failed; i++) {
        struct cursor column = cursor_counted(cursor);
        if (i < TABLE_MAX_COLUMNS && cursor_left(&column)) {
            table.columns[i] = column;
            table.present |= 1 << i;
        }
    }
    if (cursor->failed || table.rows_left > cursor_left(&table.columns[0])) {
        cursor_fail(cursor);
        table.rows_left = 0;
    }
    return table;
}

// Decodes a varint without branching on its length. Lengths vary at random, so a loop would mostly be
// mispredicted.
ALWAYS_INLINE uint64_t table_next_value(struct table_reader *table, struct cursor *column)
{
    uint64_t word, ends = 0;
    if (likely(cursor_left(column) >= sizeof word)) {
        memcpy(&word, column->at, sizeof word);
        word = le64toh(word);
        ends = ~word & 0x8080808080808080;
    }
    if (unlikely(!ends)) {
        word = cursor_varint(column);
        if (column->failed)
            cursor_fail(table->whole);
        return word;
    }
    column->at += __builtin_ctzll(ends) / 8 + 1;
    word &= (ends ^ (ends - 1)) & 0x7f7f7f7f7f7f7f7f;
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

// Returns false after the last row, or at a damaged one.
ALWAYS_INLINE bool table_next_row(struct table_reader *table, uint64_t *values, unsigned column_count)
{
    if (!table->rows_left || table->whole->failed)
        return false;
    table->rows_left--;
#pragma GCC unroll 12
    for (unsigned i = 0; i < column_count; i++)
        values[i] = table->present >> i & 1 ? table_next_value(table, &table->columns[i]) : 0;
    return !table->whole->failed;
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}

// Undoes table_delta.
static inline uint64_t table_undelta(struct table_reader *table, unsigned column, const uint64_t *values)
{
    return table->previous[column] += unzigzag(values[column]);
}
