#include "reader/heap/holders/scripts/ruby/ivars.h"

#include <string.h>

enum { SHAPE_NAME = 8, SHAPE_ADDS_IVAR = 1, NO_SHAPE = -1U };

// From 4.0 on, an id has flags above the shape's index.
enum { SHAPE_INDEX_MASK = (1 << 19) - 1, SHAPE_IS_COMPLEX = 1 << 27 };

static uint64_t shape_index(const struct ruby *ruby, uint64_t id)
{
    return ruby->release >= RUBY_4_0 ? id & SHAPE_INDEX_MASK : id;
}

static bool adds_ivar(struct ruby *ruby, uint64_t shape)
{
    return script_u8(ruby->memory, shape + ruby->at.shape_type) == SHAPE_ADDS_IVAR;
}

bool ruby_take_shapes(struct ruby *ruby, uint64_t address)
{
    enum { SAMPLE = 32, ENOUGH = 8 };
    unsigned named = 0;
    if (address % WORD_SIZE || !space_region(ruby->memory->space, address) ||
        ruby_u32(ruby, address + ruby->at.shape_parent) != NO_SHAPE)
        return false;
    for (uint64_t i = 1; i < SAMPLE; i++) {
        uint64_t shape = address + i * ruby->at.shape_size;
        named += adds_ivar(ruby, shape) &&
                 shape_index(ruby, ruby_u32(ruby, shape + ruby->at.shape_parent)) < i &&
                 ruby_is_id(ruby, ruby_word(ruby, shape + SHAPE_NAME));
    }
    if (named >= ENOUGH)
        ruby->shapes = address;
    return named >= ENOUGH;
}

static uint64_t count_in_shape(struct ruby *ruby, uint64_t shape)
{
    uint32_t count = ruby_u32(ruby, shape + ruby->at.shape_count);
    return ruby->release >= RUBY_4_0 ? (uint16_t)count : count;
}

// An object whose variables have come in too many orders has a table in place of an array.
static bool is_complex(const struct ruby *ruby, uint64_t flags)
{
    return ruby->release >= RUBY_4_0 ? flags >> 32 & SHAPE_IS_COMPLEX : flags >> 32 == ruby->at.complex_shape;
}

static struct ruby_ivars by_shape(struct ruby *ruby, uint32_t owner, uint64_t flags, uint64_t storage)
{
    // The first releases of 3.2 have a table by id, in which no pointer to a type comes second.
    if (is_complex(ruby, flags) && ruby->release == RUBY_3_2 &&
        !ruby_module_has(ruby, ruby_word(ruby, storage + WORD_SIZE)))
        return (struct ruby_ivars){IVARS_IN_TABLE, ruby_id_table(ruby, owner, storage)};
    if (is_complex(ruby, flags))
        return (struct ruby_ivars){IVARS_IN_TABLE, ruby_table(ruby, owner, storage)};
    uint64_t index = shape_index(ruby, flags >> 32);
    uint64_t count = count_in_shape(ruby, ruby->shapes + index * ruby->at.shape_size);
    return (struct ruby_ivars){IVARS_BY_SHAPE, .values = ruby_buffer(ruby, owner, storage, count), index};
}

static struct ruby_ivars by_class(struct ruby *ruby, uint64_t object, struct ruby_values values)
{
    enum { INDEX_TABLE = 0, MOST_ANCESTORS = 1024 };
    uint64_t class = ruby_word(ruby, object + OBJECT_CLASS);
    for (int i = 0; i < MOST_ANCESTORS &&
                    (ruby_is_singleton_class(ruby, class) || ruby_type_of(ruby, class) == T_ICLASS);
         i++)
        class = ruby_superclass(ruby, class);
    uint64_t table = ruby_type_of(ruby, class) == T_CLASS
                         ? ruby_word(ruby, ruby_class_field(ruby, class, INDEX_TABLE))
                         : 0;
    return (struct ruby_ivars){IVARS_BY_CLASS, ruby_table(ruby, NO_OWNER, table), values};
}

static struct ruby_ivars of_object(struct ruby *ruby, uint32_t owner, uint64_t object)
{
    uint64_t flags = ruby_word(ruby, object), body = object + OBJECT_BODY;
    bool is_embedded = ruby->release >= RUBY_4_0 ? !(flags & USER_FLAG(4)) : flags & USER_FLAG(1);
    if (ruby->release >= RUBY_3_2)
        return by_shape(ruby, owner, flags,
                        is_embedded && !is_complex(ruby, flags) ? body : ruby_word(ruby, body));
    return by_class(ruby, object,
                    is_embedded
                        ? (struct ruby_values){body, (SMALLEST_SLOT - OBJECT_BODY) / WORD_SIZE}
                        : ruby_buffer(ruby, owner, ruby_word(ruby, body + WORD_SIZE), ruby_u32(ruby, body)));
}

struct ruby_ivars ruby_ivars(struct ruby *ruby, uint32_t owner, uint64_t object)
{
    if (!ruby_is_module(ruby, object))
        return of_object(ruby, owner, object);
    uint64_t storage = ruby_word(ruby, ruby_class_field(ruby, object, ruby->at.class_ivars));
    if (ruby->release == RUBY_3_1)
        return (struct ruby_ivars){IVARS_IN_TABLE, ruby_table(ruby, owner, storage)};
    if (ruby->release < RUBY_4_0)
        return by_shape(ruby, owner, ruby_word(ruby, object), storage);
    // The fields are an object, which holds the values when its own turn comes.
    ruby_hold(ruby, owner, storage, NO_STEPS, HOLD_STRONG);
    return owner == NO_OWNER && ruby_is_internal(ruby, storage, INTERNAL_FIELDS)
               ? of_object(ruby, owner, storage)
               : (struct ruby_ivars){0};
}

struct ruby_ivars ruby_generic_ivars(struct ruby *ruby, uint32_t owner, uint64_t object, uint64_t store)
{
    uint64_t flags = ruby_word(ruby, object), values = store + WORD_SIZE;
    ruby_own(ruby, owner, store);
    if (ruby->release == RUBY_3_1)
        return by_class(ruby, object, ruby_buffer(ruby, owner, values, ruby_u32(ruby, store)));
    return by_shape(ruby, owner, flags, is_complex(ruby, flags) ? ruby_word(ruby, store) : values);
}

// Each shape adds one variable to its parent, which is older.
static bool next_by_shape(struct ruby *ruby, struct ruby_ivars *ivars, struct ruby_entry *entry)
{
    while (ivars->shape && ivars->values.count) {
        uint64_t shape = ruby->shapes + ivars->shape * ruby->at.shape_size;
        uint64_t parent = shape_index(ruby, ruby_u32(ruby, shape + ruby->at.shape_parent));
        ivars->shape = parent < ivars->shape ? parent : 0;
        if (adds_ivar(ruby, shape)) {
            *entry = (struct ruby_entry){ruby_serial(ruby_word(ruby, shape + SHAPE_NAME)),
                                         ruby_value(ruby, ivars->values, count_in_shape(ruby, shape) - 1)};
            return true;
        }
    }
    return false;
}

bool ruby_next_ivar(struct ruby *ruby, struct ruby_ivars *ivars, struct ruby_entry *entry)
{
    if (ivars->kind == IVARS_BY_SHAPE)
        return next_by_shape(ruby, ivars, entry);
    if (!ruby_next_entry(ruby, &ivars->entries, entry))
        return false;
    if (ivars->entries.kind != ENTRIES_BY_ID)
        entry->key = ruby_serial(entry->key);
    if (ivars->kind == IVARS_IN_TABLE)
        return true;
    // The entries are in order of index.
    uint32_t index = ruby_u32(ruby, entry->value);
    entry->value = ruby_value(ruby, ivars->values, index);
    return index < ivars->values.count;
}

uint64_t ruby_ivar(struct ruby *ruby, uint64_t object, const char *name)
{
    struct ruby_entry entry;
    struct ruby_text text;
    for (struct ruby_ivars ivars = ruby_ivars(ruby, NO_OWNER, object);
         ruby_next_ivar(ruby, &ivars, &entry);) {
        if (ruby_serial_text(ruby, entry.key, &text) && strcmp(text.bytes, name) == 0)
            return entry.value;
    }
    return 0;
}

void ruby_hold_ivars(struct ruby *ruby, uint32_t from, struct ruby_ivars ivars)
{
    for (struct ruby_entry entry; ruby_next_ivar(ruby, &ivars, &entry);) {
        if (ruby_is_slot(ruby, entry.value))
            ruby_hold(ruby, from, entry.value, ruby_serial_label(ruby, entry.key), HOLD_STRONG);
    }
}
