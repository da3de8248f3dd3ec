#include "reader/heap/holders/scripts/python/references.h"

#include "reader/heap/holders/scripts/python/members.h"

struct visit {
    struct python *python;
    uint64_t object;
    uint32_t block;
    struct python_type *type;
};

static bool has_home(const struct python *python, uint32_t block)
{
    return python->has_home[block / 8] >> block % 8 & 1;
}

bool python_set_home(struct python *python, uint64_t object, uint32_t home, uint32_t role)
{
    uint32_t block = script_block(python->graph, object);
    if (home == ID_NONE || !python_type_in(python, block, object) || has_home(python, block))
        return false;
    python->has_home[block / 8] |= (uint8_t)(1 << block % 8);
    id_map_intern(&python->homes, block, home);
    script_queue(python->graph, object, role);
    return true;
}

bool python_may_hold(const struct python *python, uint32_t holder, uint32_t block)
{
    return block != ID_NONE && (!has_home(python, block) || id_map_find(&python->homes, block) == holder);
}

void python_hold(struct python *python, uint32_t from, uint64_t object, uint32_t label, enum hold hold)
{
    uint32_t block = script_queue(python->graph, object, AS_OBJECT);
    if (python_may_hold(python, from, block))
        script_hold(python->graph, from, block, label, hold);
}

static void hold_field(const struct visit *visit, uint64_t offset, uint32_t label, enum hold hold)
{
    python_hold(visit->python, visit->block, python_word(visit->python, visit->object + offset), label, hold);
}

static void hold_items(const struct visit *visit, uint64_t start, uint64_t count, uint64_t step)
{
    struct python *python = visit->python;
    for (uint64_t i = 0; i < count && python->memory->budget; i++)
        python_hold(python, visit->block, python_word(python, start + i * step), python->graph->elements,
                    HOLD_STRONG);
}

// Containers that share a large array, as in a hostile heap, would take quadratic time.
static bool is_taken(const struct visit *visit, uint64_t array)
{
    uint32_t block = script_block(visit->python->graph, array);
    return block != visit->block && script_is_claimed(visit->python->graph, block);
}

// Claims the array that a field points to. Returns how many of its items there is room for.
static uint64_t claim_array(const struct visit *visit, uint64_t array, uint64_t count, uint64_t step)
{
    uint64_t room =
        is_taken(visit, array) ? 0 : script_part(visit->python->graph, visit->block, array) / step;
    if (room && count > room)
        script_damage(visit->python->memory, "a container is larger than its block");
    return MINIMUM(count, room);
}

// Nothing says whether a word of a C structure is a reference, but few that point to an object are not.
static void hold_words(const struct visit *visit, uint64_t start, uint64_t end)
{
    struct python *python = visit->python;
    const struct python_type *type = visit->type;
    for (uint64_t at = ROUND_UP(start, WORD_SIZE); at + WORD_SIZE <= end && python->memory->budget;
         at += WORD_SIZE) {
        uint64_t word = python_word(python, visit->object + at);
        uint32_t target = script_block(python->graph, word);
        if (target == ID_NONE || (int64_t)at == type->weak_list_offset || (int64_t)at == type->dict_offset)
            continue;
        uint32_t label = at < type->basic_size ? type->labels[at / WORD_SIZE] : python->graph->elements;
        if (python_type_in(python, target, word))
            python_hold(python, visit->block, word, label, HOLD_STRONG);
        else
            script_hold(python->graph, visit->block, target, label,
                        word == python->graph->index->blocks[target].start ? HOLD_OWNED : HOLD_GUESS);
    }
}

static void hold_entries(const struct visit *visit, struct python_entries entries, uint32_t role,
                         bool owns_keys)
{
    struct python *python = visit->python;
    uint32_t elements = python->graph->elements;
    while (python_next_entry(python, &entries)) {
        if (owns_keys)
            python_hold(python, visit->block, entries.key, elements, HOLD_STRONG);
        if (role != AS_GLOBALS)
            python_hold(python, visit->block, entries.value,
                        role == AS_NAMESPACE ? python_key_label(python, entries.key) : elements, HOLD_STRONG);
    }
}

// A split dictionary has only values. Its keys are a class's, and from 3.13 the values may lie in an object.
static void describe_dict(const struct visit *visit, uint32_t role)
{
    struct python *python = visit->python;
    uint64_t keys = python_word(python, visit->object + DICT_KEYS),
             values = python_word(python, visit->object + DICT_VALUES);
    if (!values && is_taken(visit, keys))
        return;
    if (!values || !python->layout->values_items || !script_u8(python->memory, values + VALUES_EMBEDDED))
        script_part(python->graph, visit->block, values ? values : keys);
    if (values)
        script_hold(python->graph, visit->block, script_block(python->graph, keys), NO_STEPS, HOLD_INDIRECT);
    bool is_record = role == AS_OBJECT && python_word(python, visit->object + DICT_USED) <= LARGEST_RECORD;
    hold_entries(visit, python_entries(python, keys, values), is_record ? AS_NAMESPACE : role, !values);
}

static void hold_namespace(const struct visit *visit, uint64_t dict)
{
    script_queue(visit->python->graph, dict, AS_NAMESPACE);
    python_hold(visit->python, visit->block, dict, NO_STEPS, HOLD_STRONG);
}

// Returns the array of attributes that the object has in place of a dictionary, or 0.
static uint64_t managed_values(const struct visit *visit, uint64_t *dict)
{
    struct python *python = visit->python;
    uint64_t values = 0;
    *dict = python_word(python, visit->object - MANAGED_DICT);
    if (python->layout->minor_version == 11) {
        values = python_word(python, visit->object - MANAGED_VALUES_3_11);
    } else if (python->layout->minor_version == 12 && *dict & 1) {
        values = *dict + 1;
        *dict = 0;
    } else if (visit->type->flags & FLAG_INLINE_VALUES) {
        values = visit->object + visit->type->basic_size;
        return script_u8(python->memory, values + VALUES_VALID) ? values : 0;
    }
    script_part(python->graph, visit->block, values);
    return values;
}

static void hold_attributes(const struct visit *visit)
{
    struct python *python = visit->python;
    const struct python_type *type = visit->type;
    uint64_t dict = 0, offset = (uint64_t)type->dict_offset;
    if (type->flags & FLAG_MANAGED_DICT) {
        uint64_t values = managed_values(visit, &dict);
        if (values)
            hold_entries(visit, python_entries(python, type->shared_keys, values), AS_NAMESPACE, false);
    } else if (offset) {
        // A negative offset counts from the end of an object that varies in size. An int's size has a sign.
        uint64_t size = python_word(python, visit->object + OBJECT_SIZE);
        if (type->dict_offset < 0)
            offset += ROUND_UP(type->basic_size + MINIMUM(size, -size) * type->item_size, WORD_SIZE);
        dict = offset < script_room(python->graph, visit->object)
                   ? python_word(python, visit->object + offset)
                   : 0;
    }
    hold_namespace(visit, dict);
}

static void describe_string(const struct visit *visit)
{
    enum { COMPACT = 1 << 5, ASCII = 1 << 6, WIDE_COPY_3_11 = 40, UTF8_AFTER_ASCII_HEADER = 8 };
    struct python *python = visit->python;
    const struct python_layout *layout = python->layout;
    uint8_t state = script_u8(python->memory, visit->object + UNICODE_STATE);
    uint64_t offsets[] = {
        layout->minor_version == 11 ? WIDE_COPY_3_11 : 0,
        state & COMPACT && state & ASCII ? 0 : layout->ascii_header_size + UTF8_AFTER_ASCII_HEADER,
        state & COMPACT ? 0 : layout->unicode_header_size};
    for (size_t i = 0; i < LENGTH(offsets); i++) {
        if (offsets[i])
            script_part(python->graph, visit->block, python_word(python, visit->object + offsets[i]));
    }
}

static void describe_set(const struct visit *visit)
{
    enum { ENTRY_SIZE = 2 * WORD_SIZE };
    uint64_t table = python_word(visit->python, visit->object + SET_TABLE);
    hold_items(
        visit, table,
        claim_array(visit, table, python_word(visit->python, visit->object + SET_MASK) + 1, ENTRY_SIZE),
        ENTRY_SIZE);
}

// Each block has a link, its items and another link. The deque also keeps a few free ones.
static void describe_deque(const struct visit *visit)
{
    enum { ITEMS = 64, FREE_COUNT = 72, MOST_FREE = 16 };
    struct python *python = visit->python;
    uint64_t left = python_word(python, visit->object + OBJECT_SIZE),
             block = python_word(python, visit->object + DEQUE_BLOCK);
    uint64_t index = python_word(python, visit->object + DEQUE_INDEX);
    while (index <= ITEMS && script_spend(python->memory, 1) &&
           claim_array(visit, block, ITEMS + 2, WORD_SIZE) == ITEMS + 2) {
        uint64_t count = MINIMUM(left, ITEMS - index);
        hold_items(visit, block + (1 + index) * WORD_SIZE, count, WORD_SIZE);
        left -= count;
        block = left ? python_word(python, block + (uint64_t)(1 + ITEMS) * WORD_SIZE) : 0;
        index = 0;
    }
    uint64_t free_count = python_word(python, visit->object + FREE_COUNT);
    for (uint64_t i = 1; i <= MINIMUM(free_count, MOST_FREE); i++)
        script_part(python->graph, visit->block,
                    python_word(python, visit->object + FREE_COUNT + i * WORD_SIZE));
}

static void describe_type(const struct visit *visit)
{
    struct python *python = visit->python;
    uint64_t more = python->layout->type_name_object,
             keys = python_word(python, visit->object + more + HEAP_TYPE_KEYS);
    const uint64_t indirect[] = {TYPE_BASE,
                                 TYPE_BASES,
                                 TYPE_MRO,
                                 TYPE_SUBCLASSES,
                                 more,
                                 more + HEAP_TYPE_SLOTS,
                                 more + HEAP_TYPE_QUALIFIED_NAME,
                                 more + HEAP_TYPE_MODULE};
    if (!(python_word(python, visit->object + TYPE_FLAGS) & FLAG_HEAP_TYPE))
        return;
    for (size_t i = 0; i < LENGTH(indirect); i++)
        hold_field(visit, indirect[i], NO_STEPS, HOLD_INDIRECT);
    script_part(python->graph, visit->block, python_word(python, visit->object + TYPE_DOC));
    script_part(python->graph, visit->block, python_word(python, visit->object + more + HEAP_TYPE_C_NAME));
    script_part(python->graph, visit->block, keys);
    struct python_entries entries = python_entries(python, keys, 0);
    for (; entries.left && python->memory->budget; entries.left--, entries.key_at += entries.key_step)
        python_hold(python, visit->block, python_word(python, entries.key_at), NO_STEPS, HOLD_INDIRECT);
}

// A function's defaults and cells belong to the variables that come last before `end`.
static void hold_variables(const struct visit *visit, uint64_t offset, uint64_t names, uint64_t end)
{
    struct python *python = visit->python;
    uint64_t tuple = python_word(python, visit->object + offset), count = python_tuple_size(python, tuple);
    if (!count || count > end) {
        hold_field(visit, offset, NO_STEPS, HOLD_STRONG);
        return;
    }
    script_part(python->graph, visit->block, tuple);
    for (uint64_t i = 0; i < count && python->memory->budget; i++)
        python_hold(python, visit->block, python_tuple_item(python, tuple, i),
                    python_key_label(python, python_tuple_item(python, names, end - count + i)), HOLD_STRONG);
}

static void describe_function(const struct visit *visit)
{
    struct python *python = visit->python;
    uint64_t code = python_word(python, visit->object + FUNCTION_CODE),
             names = python_word(python, code + CODE_LOCAL_NAMES);
    uint64_t count = python_tuple_size(python, names);
    uint64_t arguments = script_u32(python->memory, code + python->layout->code_argument_count);
    hold_words(visit, FUNCTION_GLOBALS, FUNCTION_DEFAULTS);
    hold_variables(visit, FUNCTION_DEFAULTS, names, MINIMUM(arguments, count));
    hold_field(visit, FUNCTION_KEYWORD_DEFAULTS, NO_STEPS, HOLD_STRONG);
    hold_variables(visit, FUNCTION_CLOSURE, names, count);
    hold_words(visit, FUNCTION_CLOSURE + WORD_SIZE, visit->type->basic_size);
}

// From 3.14 a frame's references have tags in their low bits, and with both set are numbers.
static uint64_t frame_reference(struct python *python, uint64_t address)
{
    uint64_t word = python_word(python, address);
    return (word & 3) == 3 ? 0 : word & ~(uint64_t)3;
}

// The end of the values is not kept up to date while a frame runs, so each is checked.
void python_hold_frame(struct python *python, uint32_t from, uint64_t frame, uint32_t label, enum hold hold)
{
    enum { MOST_VALUES = 1 << 16 };
    const struct python_layout *layout = python->layout;
    uint64_t code = frame_reference(python, frame + layout->frame_code),
             locals = frame + layout->frame_locals;
    if (!python_is(python, code, KIND_CODE))
        return;
    uint64_t names = python_word(python, code + CODE_LOCAL_NAMES), named = python_tuple_size(python, names);
    uint64_t count = layout->has_stack_pointer
                         ? (python_word(python, frame + FRAME_STACK_TOP) - locals) / WORD_SIZE
                         : script_u32(python->memory, frame + FRAME_STACK_TOP);
    count = count > MOST_VALUES ? named : count;
    for (uint64_t i = 0; i < count && python->memory->budget; i++) {
        uint64_t value = frame_reference(python, locals + i * WORD_SIZE);
        if (python_type_in(python, script_block(python->graph, value), value))
            python_hold(python, from, value,
                        steps_join(&python->graph->steps, label,
                                   i < named ? python_key_label(python, python_tuple_item(python, names, i))
                                             : python->graph->elements),
                        hold);
    }
    const uint64_t others[] = {code, frame_reference(python, frame + layout->frame_function),
                               python_word(python, frame + layout->frame_mapping),
                               python_word(python, frame + layout->frame_object)};
    for (size_t i = 0; i < LENGTH(others); i++)
        python_hold(python, from, others[i], label, HOLD_INDIRECT);
}

static void describe_generator(const struct visit *visit)
{
    struct python *python = visit->python;
    const struct python_layout *layout = python->layout;
    // Two words lie before the frame, which a plain generator leaves unset in part.
    hold_words(visit, OBJECT_HEADER_SIZE, layout->generator_frame - 2 * (uint64_t)WORD_SIZE);
    if ((int8_t)script_u8(python->memory, visit->object + layout->generator_state) <
        layout->first_finished_state)
        python_hold_frame(python, visit->block, visit->object + layout->generator_frame, NO_STEPS,
                          HOLD_STRONG);
}

// A frame object takes its frame over when the call ends, as for a traceback.
static void describe_frame(const struct visit *visit)
{
    enum { DEEPEST_CALL = 256 };
    uint64_t frame = python_word(visit->python, visit->object + FRAME_OBJECT_FRAME);
    uint64_t size = visit->type->basic_size,
             own_size = size - MINIMUM(size, visit->python->layout->frame_locals);
    hold_words(visit, OBJECT_HEADER_SIZE, FRAME_OBJECT_FRAME);
    hold_words(visit, FRAME_OBJECT_FRAME + WORD_SIZE, own_size);
    if (script_block(visit->python->graph, frame) == visit->block) {
        python_hold_frame(visit->python, visit->block, frame, NO_STEPS, HOLD_STRONG);
        return;
    }
    // These calls have not ended. Their thread or generator beats this edge, but a suspended greenlet has
    // neither.
    for (int depth = 0; frame && depth < DEEPEST_CALL && script_block(visit->python->graph, frame) == ID_NONE;
         depth++) {
        python_hold_frame(visit->python, visit->block, frame, NO_STEPS, HOLD_INDIRECT);
        frame = python_word(visit->python, frame + visit->python->layout->frame_previous);
    }
}

// Returns where the words start that are left to guess at.
static uint64_t describe_built_in(const struct visit *visit, uint32_t role)
{
    struct python *python = visit->python;
    const struct python_type *type = visit->type;
    uint64_t object = visit->object, size = python_word(python, object + OBJECT_SIZE), items;
    switch (type->kind) {
    case KIND_TUPLE:
        hold_items(visit, object + python->layout->tuple_items, python_tuple_size(python, object), WORD_SIZE);
        return type->basic_size;
    case KIND_LEAF:
        return type->item_size ? type->basic_size : type->known_size;
    case KIND_STRING:
        describe_string(visit);
        break;
    case KIND_LIST:
        items = python_word(python, object + LIST_ITEMS);
        hold_items(visit, items, claim_array(visit, items, size, WORD_SIZE), WORD_SIZE);
        break;
    case KIND_DICT:
        describe_dict(visit, role);
        break;
    case KIND_SET:
        describe_set(visit);
        break;
    case KIND_DEQUE:
        describe_deque(visit);
        break;
    case KIND_TYPE:
        describe_type(visit);
        break;
    case KIND_FUNCTION:
        describe_function(visit);
        break;
    case KIND_CELL:
        hold_field(visit, CELL_VALUE, NO_STEPS, HOLD_STRONG);
        break;
    case KIND_GENERATOR:
        describe_generator(visit);
        break;
    case KIND_FRAME:
        describe_frame(visit);
        break;
    case KIND_CONTEXT_VARIABLE:
        hold_words(visit, OBJECT_HEADER_SIZE, CONTEXT_VARIABLE_CACHE);
        break;
    case KIND_WEAKREF:
        hold_field(visit, WEAKREF_CALLBACK, script_label(python->graph, NO_STEPS, "__callback__"),
                   HOLD_STRONG);
        break;
    default:
        // Items of this size are mostly references, as in the tree of a context's variables.
        if (type->item_size == WORD_SIZE && size < SPACE_END)
            hold_words(visit, type->basic_size,
                       MINIMUM(type->basic_size + size * WORD_SIZE, script_room(python->graph, object)));
        return OBJECT_HEADER_SIZE;
    }
    return MINIMUM(type->known_size, type->basic_size);
}

void python_describe_queued(struct python *python)
{
    for (struct script_object next; script_next(python->graph, &next);) {
        struct visit visit = {python, next.address, next.block,
                              python_type_in(python, next.block, next.address)};
        if (!visit.type)
            continue;
        python_name_type(python, visit.type);
        if (!script_claim(python->graph, visit.block, visit.type->name))
            continue;
        // The collector's lists keep such an object from being lost.
        if (visit.type->flags & FLAG_COLLECTED)
            python->graph->flags[visit.block] |= SCRIPT_HELD;
        hold_words(&visit, describe_built_in(&visit, next.kind), visit.type->basic_size);
        hold_attributes(&visit);
        if (visit.type->flags & FLAG_HEAP_TYPE)
            python_hold(python, visit.block, visit.type->address,
                        script_label(python->graph, NO_STEPS, "__class__"), HOLD_INDIRECT);
    }
}
