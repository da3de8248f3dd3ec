// Spells Ruby's ids and symbols. Each has a serial number, by which one table gives its text.
#pragma once

#include "reader/heap/holders/scripts/ruby/containers.h"

// Takes the word of static data at `place` as that table, if it is.
bool ruby_take_symbols(struct ruby *ruby, uint64_t place);

// An operator's id is its serial number.
static inline uint64_t ruby_serial(uint64_t id)
{
    return id < 256 ? id : id >> 4;
}

bool ruby_is_id(struct ruby *ruby, uint64_t word);
bool ruby_serial_text(struct ruby *ruby, uint64_t serial, struct ruby_text *text);
// The result is no id unless the value is a symbol that has one.
uint64_t ruby_symbol_id(struct ruby *ruby, uint64_t value);

// These return a label of one step, which is `[*]` unless the text is a name in the loaded code. So all such
// names must have been added before. The key may be any value.
uint32_t ruby_serial_label(struct ruby *ruby, uint64_t serial);
uint32_t ruby_key_label(struct ruby *ruby, uint64_t key);
