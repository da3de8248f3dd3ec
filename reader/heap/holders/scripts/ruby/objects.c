#include "reader/heap/holders/scripts/ruby/objects.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/classes.h"
#include "reader/heap/holders/scripts/ruby/code.h"
#include "reader/heap/holders/scripts/ruby/data.h"
#include "reader/heap/holders/scripts/ruby/frames.h"
#include "reader/heap/holders/scripts/ruby/ivars.h"

enum { SECOND_WORD = 24, THIRD_WORD = 32 };

static void for_each_object(struct ruby *ruby,
                            void (*visit)(struct ruby *ruby, uint32_t block, uint64_t object))
{
    const struct block_index *index = ruby->graph->index;
    vector_for_each(page, &ruby->pages) {
        uint64_t end = page->start + (uint64_t)page->slot_size * page->slot_count;
        size_t block =
            count_keys_up_to(index->blocks, index->count, sizeof *index->blocks, 0, page->start - 1);
        for (; block < index->count && index->blocks[block].start < end && ruby->memory->budget; block++)
            visit(ruby, (uint32_t)block, index->blocks[block].start);
    }
}

static uint32_t type_of(struct ruby *ruby, uint64_t object)
{
    static const char *const hidden[T_MASK + 1] = {
        [T_STRING] = "String", [T_ARRAY] = "Array", [T_HASH] = "Hash"};
    uint64_t flags = ruby_word(ruby, object);
    enum ruby_type type = flags & T_MASK;
    if ((flags & INTERNAL_TYPE_MASK) == INTERNAL_ISEQ)
        return ruby->code_type;
    if (type >= T_IMEMO)
        return ruby->internal_type;
    uint32_t named = ruby_instance_type(ruby, ruby_word(ruby, object + OBJECT_CLASS));
    return named ? named : hidden[type] ? script_type(ruby->graph, hidden[type]) : ruby->internal_type;
}

static void claim(struct ruby *ruby, uint32_t block, uint64_t object)
{
    script_claim(ruby->graph, block, type_of(ruby, object));
}

void ruby_claim_objects(struct ruby *ruby)
{
    for_each_object(ruby, claim);
}

// A string that shares its bytes has their owner in place of its capacity. A dead one's owner may be gone.
static void describe_string(struct ruby *ruby, uint32_t block, uint64_t string)
{
    if (!(ruby_word(ruby, string) & USER_FLAG(1)))
        return;
    uint64_t owner = ruby_word(ruby, string + THIRD_WORD);
    if (ruby_is_slot(ruby, owner))
        ruby_hold(ruby, block, owner, NO_STEPS, HOLD_STRONG);
    else if (owner <= script_room(ruby->graph, ruby_word(ruby, string + SECOND_WORD)))
        ruby_own(ruby, block, ruby_word(ruby, string + SECOND_WORD));
}

// So has an array.
static void describe_array(struct ruby *ruby, uint32_t block, uint64_t array)
{
    uint64_t flags = ruby_word(ruby, array);
    if (!(flags & USER_FLAG(1)) && flags & USER_FLAG(ruby->release >= RUBY_3_4 ? 0 : 2)) {
        ruby_hold(ruby, block, ruby_word(ruby, array + SECOND_WORD), NO_STEPS, HOLD_STRONG);
        return;
    }
    struct ruby_values values = ruby_array(ruby, block, array);
    for (uint64_t i = 0; i < values.count && ruby->memory->budget; i++)
        ruby_hold(ruby, block, ruby_value(ruby, values, i), ruby->graph->elements, HOLD_STRONG);
}

// A key that is a name is shared by all records, so it should not make them each other's co-holders.
static void describe_hash(struct ruby *ruby, uint32_t block, uint64_t hash)
{
    uint32_t elements = ruby->graph->elements;
    struct ruby_entries entries = ruby_hash(ruby, block, hash);
    for (struct ruby_entry entry; ruby_next_entry(ruby, &entries, &entry);) {
        uint32_t label = entries.count <= LARGEST_RECORD ? ruby_key_label(ruby, entry.key) : elements;
        ruby_hold(ruby, block, entry.key, elements, label == elements ? HOLD_STRONG : HOLD_INDIRECT);
        ruby_hold(ruby, block, entry.value, label, HOLD_STRONG);
    }
    ruby_hold(ruby, block, ruby_word(ruby, hash + (ruby->release <= RUBY_3_2 ? SECOND_WORD : OBJECT_BODY)),
              ruby->labels.fallback, HOLD_STRONG);
}

static void describe_struct(struct ruby *ruby, uint32_t block, uint64_t object)
{
    uint64_t flags = ruby_word(ruby, object), body = object + OBJECT_BODY;
    uint64_t embedded = flags / USER_FLAG(1) % (ruby->release <= RUBY_3_2 ? 4 : 128);
    struct ruby_values values =
        embedded ? ruby_buffer(ruby, block, body, embedded)
                 : ruby_buffer(ruby, block, ruby_word(ruby, object + SECOND_WORD), ruby_word(ruby, body));
    struct ruby_values members =
        ruby_array(ruby, NO_OWNER, ruby_struct_members(ruby, ruby_word(ruby, object + OBJECT_CLASS)));
    for (uint64_t i = 0; i < values.count && ruby->memory->budget; i++)
        ruby_hold(ruby, block, ruby_value(ruby, values, i),
                  ruby_key_label(ruby, ruby_value(ruby, members, i)), HOLD_STRONG);
    // From 4.0 on, the object with its instance variables may follow. It points back.
    uint64_t place = embedded ? body + embedded * WORD_SIZE : object + THIRD_WORD;
    uint64_t fields = ruby->release >= RUBY_4_0 ? ruby_word(ruby, place) : 0;
    if (ruby_is_internal(ruby, fields, INTERNAL_FIELDS) && ruby_word(ruby, fields + OBJECT_CLASS) == object)
        ruby_hold(ruby, block, fields, NO_STEPS, HOLD_STRONG);
}

static void describe_internal(struct ruby *ruby, uint32_t block, uint64_t object)
{
    switch (ruby_word(ruby, object) & INTERNAL_TYPE_MASK) {
    case INTERNAL_SCOPE:
        ruby_describe_scope(ruby, block, object);
        break;
    case INTERNAL_METHOD_ENTRY:
        ruby_describe_method(ruby, block, object);
        break;
    case INTERNAL_ISEQ:
        ruby_describe_code(ruby, block, object);
        break;
    case INTERNAL_FIELDS:
        if (ruby->release >= RUBY_4_0)
            ruby_hold_ivars(ruby, block, ruby_ivars(ruby, block, object));
        break;
    case INTERNAL_CALL_CACHE:
        break;
    case INTERNAL_BUFFER:
    case INTERNAL_PARSER_DATA:
    case INTERNAL_CALL_INFO:
        ruby_adopt(ruby, block, 1, 2);
        break;
    default:
        ruby_adopt(ruby, block, 0, 1);
    }
}

static void describe(struct ruby *ruby, uint32_t block, uint64_t object)
{
    enum ruby_type type = ruby_word(ruby, object) & T_MASK;
    uint64_t class = type < T_IMEMO ? ruby_word(ruby, object + OBJECT_CLASS) : 0;
    if (class && id_map_find(&ruby->roots, class) == ID_NONE) {
        bool is_own = ruby_is_singleton_class(ruby, class);
        ruby_hold(ruby, block, class, is_own ? NO_STEPS : ruby->labels.class,
                  is_own ? HOLD_STRONG : HOLD_LOCAL);
    }
    switch (type) {
    case T_OBJECT:
        ruby_hold_ivars(ruby, block, ruby_ivars(ruby, block, object));
        break;
    case T_CLASS:
    case T_MODULE:
    case T_ICLASS:
        ruby_describe_class(ruby, block, object);
        break;
    case T_STRING:
        describe_string(ruby, block, object);
        break;
    case T_ARRAY:
        describe_array(ruby, block, object);
        break;
    case T_HASH:
        describe_hash(ruby, block, object);
        break;
    case T_STRUCT:
        describe_struct(ruby, block, object);
        break;
    case T_DATA:
        ruby_describe_data(ruby, block, object);
        break;
    case T_IMEMO:
        describe_internal(ruby, block, object);
        break;
    case T_REGEXP:
    case T_BIGNUM:
    case T_FILE:
    case T_MATCH:
    case T_COMPLEX:
    case T_RATIONAL:
    case T_SYMBOL:
        ruby_adopt(ruby, block, 2, 2);
        break;
    case T_ZOMBIE: // its data is about to be freed
        script_keep_guesses(ruby->graph, block, object + SECOND_WORD, SPACE_END, NO_STEPS);
        break;
    case T_FLOAT:
    case T_MOVED:
        break;
    default:
        script_keep_guesses(ruby->graph, block, object, SPACE_END, NO_STEPS);
        script_damage(ruby->memory, "an object has no known type");
    }
}

void ruby_describe_objects(struct ruby *ruby)
{
    for_each_object(ruby, describe);
}
