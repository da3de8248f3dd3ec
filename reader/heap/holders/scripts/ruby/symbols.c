#include "reader/heap/holders/scripts/ruby/symbols.h"

#include <string.h>

// The table is an array of chunks, which are arrays in which each string is followed by its symbol.
enum { CHUNK_SERIALS = 512 };

// A static symbol is an id and a tag. A dynamic one is an object.
enum { SYMBOL_TAG = 0x0c, SYMBOL_STRING = 24, SYMBOL_ID = 32 };

static bool is_static_symbol(uint64_t value)
{
    return (uint8_t)value == SYMBOL_TAG;
}

static uint64_t static_symbol(uint64_t id)
{
    return id << 8 | SYMBOL_TAG;
}

bool ruby_take_symbols(struct ruby *ruby, uint64_t place)
{
    struct ruby_values chunks = ruby_array(ruby, NO_OWNER, ruby_word(ruby, place));
    struct ruby_values first = ruby_array(ruby, NO_OWNER, ruby_value(ruby, chunks, 0));
    struct ruby_text text;
    uint64_t plus = 2 * (uint64_t)'+';
    if (ruby_value(ruby, first, plus + 1) != static_symbol('+') ||
        !ruby_string(ruby, ruby_value(ruby, first, plus), &text) || strcmp(text.bytes, "+") != 0)
        return false;
    ruby->symbols_place = place;
    for (uint64_t i = 0; i < chunks.count && ruby->memory->budget; i++)
        vector_push(&ruby->symbol_chunks, ruby_value(ruby, chunks, i));
    return true;
}

static uint64_t entry_of(struct ruby *ruby, uint64_t serial, bool wants_symbol)
{
    if (serial / CHUNK_SERIALS >= ruby->symbol_chunks.count)
        return 0;
    return ruby_value(ruby, ruby_array(ruby, NO_OWNER, ruby->symbol_chunks.items[serial / CHUNK_SERIALS]),
                      serial % CHUNK_SERIALS * 2 + wants_symbol);
}

bool ruby_is_id(struct ruby *ruby, uint64_t word)
{
    uint64_t symbol = word < 256 ? 0 : entry_of(ruby, ruby_serial(word), true);
    return symbol && (symbol == static_symbol(word) || (ruby_type_of(ruby, symbol) == T_SYMBOL &&
                                                        ruby_word(ruby, symbol + SYMBOL_ID) == word));
}

bool ruby_serial_text(struct ruby *ruby, uint64_t serial, struct ruby_text *text)
{
    return ruby_string(ruby, entry_of(ruby, serial, false), text);
}

uint64_t ruby_symbol_id(struct ruby *ruby, uint64_t value)
{
    if (is_static_symbol(value))
        return value >> 8;
    return ruby_type_of(ruby, value) == T_SYMBOL ? ruby_word(ruby, value + SYMBOL_ID) : 0;
}

// The code may name @size only as `attr_accessor :size`.
static uint32_t text_label(struct ruby *ruby, const struct ruby_text *text)
{
    size_t sigil = text->bytes[0] == '@';
    if (sigil && script_names_have(ruby->names, text->bytes + sigil, text->length - sigil))
        return script_label(ruby->graph, NO_STEPS, text->bytes);
    return script_key(ruby->graph, ruby->names, NO_STEPS, text->bytes, text->length);
}

uint32_t ruby_serial_label(struct ruby *ruby, uint64_t serial)
{
    struct ruby_text text;
    uint32_t label = id_map_find(&ruby->id_labels, serial);
    if (label != ID_NONE)
        return label;
    if (!ruby_serial_text(ruby, serial, &text))
        return ruby->graph->elements;
    return id_map_intern(&ruby->id_labels, serial, text_label(ruby, &text));
}

uint32_t ruby_key_label(struct ruby *ruby, uint64_t key)
{
    struct ruby_text text;
    if (is_static_symbol(key))
        return ruby_serial_label(ruby, ruby_serial(key >> 8));
    if (ruby_string(ruby, ruby_type_of(ruby, key) == T_SYMBOL ? ruby_word(ruby, key + SYMBOL_STRING) : key,
                    &text))
        return script_key(ruby->graph, ruby->names, NO_STEPS, text.bytes, text.length);
    return ruby->graph->elements;
}
