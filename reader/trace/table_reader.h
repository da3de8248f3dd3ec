// Reads a table row by row. Columns that it lacks read as zeros; those beyond ours are skipped.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"

struct table_reader {
    uint64_t rows_left;
    struct cursor columns[TABLE_MAX_COLUMNS];
    uint16_t present; // a bit for each column
    uint64_t previous[TABLE_MAX_COLUMNS];
    struct cursor *whole; // fails if the table does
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

// False after the last row, or at a damaged one.
static inline bool table_next_row(struct table_reader *table, uint64_t *values, unsigned column_count)
{
    if (!table->rows_left || table->whole->failed)
        return false;
    table->rows_left--;
    for (unsigned i = 0; i < column_count; i++) {
        values[i] = table->present >> i & 1 ? cursor_varint(&table->columns[i]) : 0;
        if (table->columns[i].failed)
            cursor_fail(table->whole);
    }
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
