// Builds the bytes of trace records: varints, counted strings, and tables stored by column.
#pragma once

#include "reader/trace/format.h"
#include "share/util/memory.h"

#include <stdbool.h>

typedef VECTOR(uint8_t) buffer;

static inline void put_varint(buffer *out, uint64_t value)
{
    vector_reserve(out, out->count + 10);
    uint8_t *at = out->items + out->count;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    out->count = (size_t)(at - out->items);
}

void put_bytes(buffer *out, const void *bytes, size_t size);
void put_counted(buffer *out, const void *bytes, size_t size);
void put_text(buffer *out, const char *text);

// Appends `payload` as a record, and frees it.
void put_record(buffer *out, enum record_type type, buffer *payload);

// Zigzag encoding turns small values of either sign into small unsigned numbers.
static inline uint64_t zigzag(uint64_t value)
{
    return value << 1 ^ (uint64_t)((int64_t)value >> 63);
}

enum { TABLE_MAX_COLUMNS = 12 };

// A zeroed structure is ready for use.
struct table_writer {
    uint64_t row_count;
    unsigned column_count;
    buffer columns[TABLE_MAX_COLUMNS];
    uint64_t any_bits[TABLE_MAX_COLUMNS], previous[TABLE_MAX_COLUMNS];
};

// Only a table that has unwritten rows needs this.
void table_writer_deinit(struct table_writer *table);

static inline void table_add_row(struct table_writer *table, const uint64_t *values, unsigned column_count)
{
    table->row_count++;
    table->column_count = column_count;
    for (unsigned i = 0; i < column_count; i++) {
        put_varint(&table->columns[i], values[i]);
        table->any_bits[i] |= values[i];
    }
}

// Returns the value to store in a column that holds signed differences from the row before.
static inline uint64_t table_delta(struct table_writer *table, unsigned column, uint64_t value)
{
    uint64_t difference = value - table->previous[column];
    table->previous[column] = value;
    return zigzag(difference);
}

// Appends the table, and leaves it zeroed.
void put_table(buffer *out, struct table_writer *table);
// Appends the table as a record of its own, and empties it. An empty table gives no record.
void put_table_record(buffer *out, enum record_type type, struct table_writer *table);
