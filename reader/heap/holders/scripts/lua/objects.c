#include "reader/heap/holders/scripts/lua/objects.h"

#include "share/util/text.h"

static void start_reading(struct lua_reader *reader, uint32_t block)
{
    struct lua_contents *contents = &reader->contents;
    *contents = (struct lua_contents){contents->references, contents->parts, .frames = contents->frames};
    contents->references.count = contents->parts.count = contents->frames.count = 0;
    reader->owner = block;
}

const struct lua_contents *lua_read_object(struct lua_reader *reader, uint32_t block)
{
    start_reading(reader, block);
    reader->format->read_object(reader,
                                (struct lua_value){lua_address_of(reader, block), reader->nodes[block].kind});
    return &reader->contents;
}

const struct lua_contents *lua_read_state(struct lua_reader *reader, const struct lua_state *state)
{
    start_reading(reader, state->block);
    reader->format->read_state(reader, state);
    return &reader->contents;
}

void lua_reader_deinit(struct lua_reader *reader)
{
    free(reader->nodes);
    vector_deinit(&reader->segments);
    vector_deinit(&reader->contents.references);
    vector_deinit(&reader->contents.parts);
    vector_deinit(&reader->contents.frames);
}

bool lua_is_sound(struct lua_reader *reader, struct lua_value value)
{
    return value.kind >= LUA_STRING && script_block(reader->graph, value.address) != ID_NONE &&
           ((value.kind == LUA_UPVALUE && reader->format->counts_upvalues) ||
            reader->format->kind_at(reader, value.address) == value.kind);
}

size_t lua_text(struct lua_reader *reader, uint64_t string, char *text, size_t size)
{
    uint64_t length = 0;
    uint64_t bytes = reader->format->kind_at(reader, string) == LUA_STRING
                         ? reader->format->text_of(reader, string, &length)
                         : 0;
    if (length >= size || !script_read(reader->memory, bytes, text, length) || memchr(text, 0, length))
        length = 0;
    text[length] = '\0';
    return length;
}

bool lua_text_is(struct lua_reader *reader, uint64_t string, const char *text)
{
    char found[16];
    return lua_text(reader, string, found, sizeof found) && text_equal(found, text);
}

void lua_add_at(struct lua_reader *reader, uint64_t place, enum lua_kind kind, enum lua_role role)
{
    uint64_t address = lua_reference_at(reader, place);
    if (address)
        lua_add(reader, (struct lua_value){address, kind}, role);
}

// A part has one owner, so no heap can make us read an array once for each object.
bool lua_take_block(struct lua_reader *reader, uint64_t address)
{
    uint32_t block = script_block(reader->graph, address);
    if (block == ID_NONE || block == reader->owner)
        return block != ID_NONE;
    struct lua_node *node = &reader->nodes[block];
    if (node->kind == LUA_NIL)
        *node = (struct lua_node){LUA_PART, .detail = reader->owner};
    if (node->kind != LUA_PART || node->detail != reader->owner)
        return false;
    vector_push(&reader->contents.parts, block);
    return true;
}

uint64_t lua_take_array(struct lua_reader *reader, uint64_t address, uint64_t count, uint64_t item_size)
{
    if (!count)
        return 0;
    if (count <= script_room(reader->graph, address) / item_size && lua_take_block(reader, address))
        return count;
    return script_damage(reader->memory, "an array is missing, too short, or another object's");
}
