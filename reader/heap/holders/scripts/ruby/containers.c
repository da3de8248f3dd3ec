#include "reader/heap/holders/scripts/ruby/containers.h"

bool ruby_string(struct ruby *ruby, uint64_t value, struct ruby_text *text)
{
    uint64_t flags = ruby_flags(ruby, value), start = value + OBJECT_BODY + WORD_SIZE;
    text->length = 0;
    text->bytes[0] = 0;
    if ((flags & T_MASK) != T_STRING)
        return false;
    uint64_t length = ruby_word(ruby, value + OBJECT_BODY);
    if (flags & USER_FLAG(1)) {
        start = ruby_word(ruby, start);
    } else if (ruby->release == RUBY_3_1) {
        start = value + OBJECT_BODY;
        length = flags / USER_FLAG(2) % 32;
    }
    if (length >= sizeof text->bytes || !script_read(ruby->memory, start, text->bytes, length))
        return false;
    text->bytes[text->length = length] = 0;
    return true;
}

// Returns how many bytes may be read. A buffer need not be a block, since an allocator may be unknown.
static uint64_t room_at(struct ruby *ruby, uint32_t owner, uint64_t address)
{
    uint64_t room = owner == NO_OWNER ? 0 : script_part(ruby->graph, owner, address);
    const struct region *region = room ? NULL : space_region(ruby->memory->space, address);
    return region ? region->end - address : room;
}

static uint64_t fitting(struct ruby *ruby, uint32_t owner, uint64_t address, uint64_t count, size_t size)
{
    if (!address || count <= room_at(ruby, owner, address) / size)
        return address ? count : 0;
    // A dead object's transient buffer may have been reused.
    if (owner != NO_OWNER && (address < ruby->transient_heap.start || address >= ruby->transient_heap.end))
        script_damage(ruby->memory, "an object is larger than its buffer");
    return 0;
}

struct ruby_values ruby_buffer(struct ruby *ruby, uint32_t owner, uint64_t address, uint64_t count)
{
    return (struct ruby_values){address, fitting(ruby, owner, address, count, WORD_SIZE)};
}

struct ruby_values ruby_array(struct ruby *ruby, uint32_t owner, uint64_t value)
{
    enum { POINTER = 32 };
    uint64_t flags = ruby_flags(ruby, value), body = value + OBJECT_BODY;
    if ((flags & T_MASK) != T_ARRAY)
        return (struct ruby_values){0};
    if (flags & USER_FLAG(1))
        return ruby_buffer(ruby, owner, body, flags / USER_FLAG(3) % (ruby->release == RUBY_3_1 ? 4 : 128));
    return ruby_buffer(ruby, owner, ruby_word(ruby, value + POINTER), ruby_word(ruby, body));
}

enum { HASHED_ENTRY = 24, PAIR = 16 };

struct ruby_entries ruby_table(struct ruby *ruby, uint32_t owner, uint64_t table)
{
    struct {
        uint64_t sizes, type, count, bins, first, bound, entries;
    } content;
    if (!fitting(ruby, owner, table, 1, sizeof content) ||
        !script_read(ruby->memory, table, &content, sizeof content))
        return (struct ruby_entries){0};
    if (owner != NO_OWNER)
        ruby_own(ruby, owner, content.bins);
    uint64_t bound = fitting(ruby, owner, content.entries, content.bound, HASHED_ENTRY);
    return (struct ruby_entries){content.entries + MINIMUM(content.first, bound) * HASHED_ENTRY,
                                 content.entries + bound * HASHED_ENTRY, content.count, ENTRIES_HASHED};
}

struct ruby_entries ruby_id_table(struct ruby *ruby, uint32_t owner, uint64_t table)
{
    struct {
        uint32_t capacity, count, used;
        uint64_t items;
    } content;
    if (!fitting(ruby, owner, table, 1, sizeof content) ||
        !script_read(ruby->memory, table, &content, sizeof content))
        return (struct ruby_entries){0};
    uint64_t capacity = fitting(ruby, owner, content.items, content.capacity, PAIR);
    return (struct ruby_entries){content.items, content.items + capacity * PAIR, content.count,
                                 ENTRIES_BY_ID};
}

// From 3.3 on, the table follows the default value in the slot. A small one starts with a word of hashes.
struct ruby_entries ruby_hash(struct ruby *ruby, uint32_t owner, uint64_t hash)
{
    uint64_t flags = ruby_word(ruby, hash), table = hash + OBJECT_BODY + WORD_SIZE, pairs = table + WORD_SIZE;
    if (ruby->release <= RUBY_3_2)
        table = pairs = ruby_word(ruby, hash + OBJECT_BODY);
    if (flags & USER_FLAG(3))
        return ruby_table(ruby, owner, table);
    uint64_t bound = fitting(ruby, owner, pairs, flags / USER_FLAG(8) % 16, PAIR);
    return (struct ruby_entries){pairs, pairs + bound * PAIR, flags / USER_FLAG(4) % 16, ENTRIES_SMALL};
}

bool ruby_next_entry(struct ruby *ruby, struct ruby_entries *entries, struct ruby_entry *entry)
{
    uint64_t undefined = ruby->release == RUBY_3_1 ? 0x34 : 0x24;
    while (entries->at < entries->end && ruby->memory->budget) {
        uint64_t first = ruby_word(ruby, entries->at);
        entries->at += entries->kind == ENTRIES_HASHED ? HASHED_ENTRY : PAIR;
        if (entries->kind == ENTRIES_HASHED  ? first == UINT64_MAX
            : entries->kind == ENTRIES_SMALL ? first == undefined
                                             : !(uint32_t)first)
            continue;
        entry->key = entries->kind == ENTRIES_HASHED  ? ruby_word(ruby, entries->at - PAIR)
                     : entries->kind == ENTRIES_SMALL ? first
                                                      : (uint32_t)first;
        entry->value = ruby_word(ruby, entries->at - WORD_SIZE);
        return true;
    }
    return false;
}
