// Reads Ruby's strings, arrays, hashes and tables. Given an owner, a function also gives it the container's
// buffers, and counts a length that does not fit as damage. Without one, it only looks.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

enum { NO_OWNER = ID_NONE };

struct ruby_text {
    size_t length;
    char bytes[256]; // ends with a NUL
};

struct ruby_values {
    uint64_t start, count;
};

// A cursor over the entries of a table.
struct ruby_entries {
    uint64_t at, end;
    uint64_t count; // as the table states it
    enum { ENTRIES_HASHED, ENTRIES_SMALL, ENTRIES_BY_ID } kind;
};

struct ruby_entry {
    uint64_t key, value; // in a table by id, the key is the id's serial number
};

// Returns false unless the value is a string that fits.
bool ruby_string(struct ruby *ruby, uint64_t value, struct ruby_text *text);

struct ruby_values ruby_buffer(struct ruby *ruby, uint32_t owner, uint64_t address, uint64_t count);
// It has no values unless `value` is an array.
struct ruby_values ruby_array(struct ruby *ruby, uint32_t owner, uint64_t value);

static inline uint64_t ruby_value(struct ruby *ruby, struct ruby_values values, uint64_t index)
{
    return index < values.count ? ruby_word(ruby, values.start + index * WORD_SIZE) : 0;
}

// These take an st_table and an rb_id_table, either of which may be 0, and a Hash.
struct ruby_entries ruby_table(struct ruby *ruby, uint32_t owner, uint64_t table);
struct ruby_entries ruby_id_table(struct ruby *ruby, uint32_t owner, uint64_t table);
struct ruby_entries ruby_hash(struct ruby *ruby, uint32_t owner, uint64_t hash);

bool ruby_next_entry(struct ruby *ruby, struct ruby_entries *entries, struct ruby_entry *entry);
