#include "reader/trace/buffer.h"

#include <string.h>

void put_bytes(buffer *out, const void *bytes, size_t size)
{
    vector_reserve(out, out->count + size);
    if (size)
        memcpy(out->items + out->count, bytes, size);
    out->count += size;
}

void put_counted(buffer *out, const void *bytes, size_t size)
{
    put_varint(out, size);
    put_bytes(out, bytes, size);
}

void put_text(buffer *out, const char *text)
{
    put_counted(out, text, strlen(text));
}

void put_record(buffer *out, enum record_type type, buffer *payload)
{
    put_varint(out, type);
    put_counted(out, payload->items, payload->count);
    vector_deinit(payload);
}

void table_writer_deinit(struct table_writer *table)
{
    for (unsigned i = 0; i < TABLE_MAX_COLUMNS; i++)
        free(table->columns[i].items);
    *table = (struct table_writer){0};
}

void put_table(buffer *out, struct table_writer *table)
{
    put_varint(out, table->row_count);
    put_varint(out, table->column_count);
    for (unsigned i = 0; i < table->column_count; i++) {
        // A column of zeros is left empty. The first never is, so that it bounds the row count.
        put_counted(out, table->columns[i].items, i == 0 || table->any_bits[i] ? table->columns[i].count : 0);
    }
    table_writer_deinit(table);
}

void put_table_record(buffer *out, enum record_type type, struct table_writer *table)
{
    buffer payload = {0};
    if (!table->row_count)
        return;
    put_table(&payload, table);
    put_record(out, type, &payload);
}
