#include "reader/heap/holders/scripts/python/members.h"

#include "share/util/text.h"

enum { DEEPEST_BASE = 256 };

struct member_definition {
    uint64_t name;
    uint32_t type, padding;
    uint64_t offset, flags, help;
};

static bool read_text(struct python *python, uint64_t address, char text[LONGEST_SCRIPT_NAME + 1])
{
    for (size_t i = 0; i <= LONGEST_SCRIPT_NAME; i++) {
        if (!(text[i] = (char)script_u8(python->memory, address + i)))
            return i;
    }
    return false;
}

// A class's name is data if the program has made it up, and then its base lends it one. A type that is
// written in C has a name of its own, which is a literal or a copy of one.
static uint32_t name_of(struct python *python, uint64_t type)
{
    char name[LONGEST_SCRIPT_NAME + 1];
    for (int depth = 0; type && depth < DEEPEST_BASE; depth++, type = python_word(python, type + TYPE_BASE)) {
        uint64_t text = python_word(python, type + TYPE_NAME);
        bool is_native =
            !(python_word(python, type + TYPE_FLAGS) & FLAG_HEAP_TYPE) ||
            text == python_word(python, type + python->layout->type_name_object + HEAP_TYPE_C_NAME);
        if (read_text(python, text, name) &&
            (is_native || script_names_have(python->names, name, strlen(name))))
            return script_type(python->graph, name);
    }
    return script_type(python->graph, "object");
}

// C types and classes with __slots__ both list their members.
static void label_members(struct python *python, struct python_type *type, uint64_t members)
{
    enum { MEMBER_OBJECT = 6, MEMBER_REQUIRED_OBJECT = 16 };
    char name[LONGEST_SCRIPT_NAME + 1];
    struct member_definition member;
    for (; members && script_read(python->memory, members, &member, sizeof member) && member.name;
         members += sizeof member) {
        if ((member.type != MEMBER_OBJECT && member.type != MEMBER_REQUIRED_OBJECT) ||
            member.offset >= type->basic_size)
            continue;
        uint32_t *label = &type->labels[member.offset / WORD_SIZE];
        if (script_literal(python->memory, member.name, name, sizeof name))
            *label = script_label(python->graph, NO_STEPS, name);
        else if (read_text(python, member.name, name))
            *label = script_key(python->graph, python->names, NO_STEPS, name, strlen(name));
    }
}

void python_name_type(struct python *python, struct python_type *type)
{
    enum { LARGEST_STRING_OBJECT = 1 << 16 };
    if (type->labels)
        return;
    // Any other type's size has been checked against an object's block.
    if (type->kind == KIND_STRING)
        type->basic_size = MINIMUM(type->basic_size, LARGEST_STRING_OBJECT);
    if (!script_spend(python->memory, type->basic_size / WORD_SIZE))
        type->basic_size = 0;
    uint64_t count = type->basic_size / WORD_SIZE + 1, base = type->address;
    type->name = name_of(python, type->address);
    type->labels = must_calloc(count, sizeof *type->labels);
    for (uint64_t i = 0; i < count && type->kind != KIND_CODE && type->kind != KIND_FUNCTION; i++)
        type->labels[i] = python->graph->elements;
    // The parts of compiled code are not worth a step each.
    if (type->kind == KIND_CODE || type->kind == KIND_FUNCTION || type->kind == KIND_NATIVE_CODE)
        return;
    for (int depth = 0; base && depth < DEEPEST_BASE; depth++, base = python_word(python, base + TYPE_BASE))
        label_members(python, type, python_word(python, base + TYPE_MEMBERS));
}
