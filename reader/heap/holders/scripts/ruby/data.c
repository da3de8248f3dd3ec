#include "reader/heap/holders/scripts/ruby/data.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/containers.h"
#include "reader/heap/holders/scripts/ruby/frames.h"

#include <string.h>

enum { DATA_SECOND = 24, DATA_POINTER = 32 };

// From 4.0 on, a flag says that the object has a type, and then its first word has its instance variables.
enum { FLAG_IS_TYPED = 1 << 6 };

// A type starts with its name.
static enum ruby_data_kind kind_of_type(struct ruby *ruby, uint64_t type)
{
    static const struct {
        const char *name;
        enum ruby_data_kind kind;
    } kinds[] = {
        {"VM", DATA_VM},
        {"ractor", DATA_RACTOR},
        {"VM/thread", DATA_THREAD},
        {"fiber", DATA_FIBER},
        {"proc", DATA_CLOSURE},
        {"binding", DATA_CLOSURE},
        {"weakmap", DATA_WEAK},
        {"weakkeymap", DATA_WEAK_KEYS},
        {"VM/concurrent_set", DATA_WEAK},
        {"VM/_id2ref_table", DATA_WEAK},
        {"VM/cc_table", DATA_WEAK},
        {"VM/marked_id_table", DATA_WEAK},
    };
    char name[32];
    uint32_t kind = id_map_find(&ruby->data_kinds, type);
    if (kind != ID_NONE)
        return kind;
    kind = DATA_OTHER;
    if (ruby_module_has(ruby, type) &&
        script_literal(ruby->memory, ruby_word(ruby, type), name, sizeof name)) {
        for (size_t i = 0; i < LENGTH(kinds); i++)
            kind = strcmp(name, kinds[i].name) == 0 ? kinds[i].kind : kind;
    }
    return id_map_intern(&ruby->data_kinds, type, kind);
}

struct ruby_data ruby_data(struct ruby *ruby, uint64_t object)
{
    uint64_t second = ruby_word(ruby, object + DATA_SECOND), type = 0;
    bool is_embedded = false;
    if (ruby->release < RUBY_4_0 && second >= 1 && second <= 3) {
        type = ruby_word(ruby, object + OBJECT_BODY);
        is_embedded = second & 2;
    } else if (ruby->release >= RUBY_4_0 && ruby_word(ruby, object) & FLAG_IS_TYPED) {
        type = second & ~(uint64_t)1;
        is_embedded = second & 1;
    }
    return (struct ruby_data){type ? kind_of_type(ruby, type) : DATA_OTHER,
                              is_embedded ? object + DATA_POINTER : ruby_word(ruby, object + DATA_POINTER)};
}

// The structure may be a C++ object or part of something larger, and is then left to the native walk.
static void describe_unknown(struct ruby *ruby, uint32_t block, struct ruby_data data)
{
    struct script_graph *graph = ruby->graph;
    const struct heap_block *blocks = graph->index->blocks;
    uint32_t part = script_block(graph, data.address);
    if (part == ID_NONE)
        return;
    script_hold(graph, block, part, NO_STEPS, HOLD_STRONG);
    if (part != block && script_is_claimed(graph, part))
        return;
    if (data.kind != DATA_RACTOR)
        vector_push(&ruby->foreign, part);
    if (part != block && (blocks[part].start != data.address || graph->types->of_block[part]))
        return;
    script_claim(graph, part, graph->types->of_block[block]);
    for_each_edge(guess, ruby_guesses(ruby, part)) {
        uint64_t target = blocks[guess->target].start;
        if (blocks[part].start + guess->offset < data.address)
            continue;
        if (!ruby_is_slot(ruby, target))
            script_hold(graph, part, guess->target, NO_STEPS, HOLD_GUESS);
        else if (!guess->target_offset)
            ruby_hold(ruby, part, target, NO_STEPS, HOLD_LOCAL);
    }
}

static void adopt_weakly(struct ruby *ruby, uint32_t block, uint64_t address)
{
    enum { TABLE_DEPTH = 3 };
    if (script_block(ruby->graph, address) == block)
        ruby_adopt(ruby, block, TABLE_DEPTH, 0);
    else
        ruby_adopt_part(ruby, block, address, TABLE_DEPTH, 0);
}

void ruby_describe_data(struct ruby *ruby, uint32_t block, uint64_t object)
{
    struct ruby_data data = ruby_data(ruby, object);
    if (ruby->release >= RUBY_4_0 && ruby_word(ruby, object) & FLAG_IS_TYPED)
        ruby_hold(ruby, block, ruby_word(ruby, object + OBJECT_BODY), NO_STEPS, HOLD_STRONG);
    if (!data.address)
        return;
    switch (data.kind) {
    case DATA_VM:
    case DATA_THREAD: // these were needed earlier
        break;
    case DATA_FIBER:
        ruby_describe_fiber(ruby, block, data.address);
        break;
    case DATA_CLOSURE:
        ruby_describe_closure(ruby, block, data.address);
        break;
    case DATA_WEAK_KEYS: {
        struct ruby_entries entries = ruby_table(ruby, block, ruby_word(ruby, data.address));
        for (struct ruby_entry entry; ruby_next_entry(ruby, &entries, &entry);) {
            ruby_hold(ruby, block, entry.value, ruby->graph->elements, HOLD_STRONG);
            // Up to 3.4 a key is a block that points to the object.
            if (!ruby_is_slot(ruby, entry.key))
                ruby_own(ruby, block, entry.key);
        }
        adopt_weakly(ruby, block, data.address);
        break;
    }
    case DATA_WEAK:
        adopt_weakly(ruby, block, data.address);
        break;
    default:
        describe_unknown(ruby, block, data);
    }
}
