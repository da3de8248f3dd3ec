#include "reader/heap/holders/scripts/ruby/vm.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/classes.h"
#include "reader/heap/holders/scripts/ruby/data.h"
#include "reader/heap/holders/scripts/ruby/frames.h"
#include "reader/heap/holders/scripts/ruby/ivars.h"
#include "reader/heap/holders/scripts/ruby/pages.h"

enum { FLAG_HAS_FINALIZER = 1 << 7, FLAG_HAS_GENERIC_IVARS = 1 << 10, FLAG_IS_INTERNED = 1 << 29 };
enum { GLOBAL_VARIABLE = 0, GLOBAL_ID = 8, VARIABLE_DATA = 8 };

// The members of the VM and of its collector that matter here lie within this many bytes.
enum { MEMBER_BYTES = 2048 };

static bool is_data_address(struct ruby *ruby, uint64_t word)
{
    const struct region *region = word % WORD_SIZE ? NULL : space_region(ruby->memory->space, word);
    return region && region->flags & REGION_WRITABLE && !ruby_is_slot(ruby, word);
}

// Anything may look like a large and empty table, so only its start is searched.
static bool first_entry(struct ruby *ruby, struct ruby_entries entries, struct ruby_entry *entry)
{
    enum { SEARCHED_BYTES = 1024 };
    entries.end = MINIMUM(entries.end, entries.at + SEARCHED_BYTES);
    return entries.count && ruby_next_entry(ruby, &entries, entry);
}

static bool is_globals(struct ruby *ruby, uint64_t table)
{
    struct ruby_entry entry;
    struct ruby_text name;
    return first_entry(ruby, ruby_id_table(ruby, NO_OWNER, table), &entry) &&
           ruby_serial_text(ruby, entry.key, &name) && name.bytes[0] == '$' &&
           ruby_serial(ruby_word(ruby, entry.value + GLOBAL_ID)) == entry.key;
}

static bool is_generic_ivars(struct ruby *ruby, uint64_t table)
{
    struct ruby_entry entry;
    if (!first_entry(ruby, ruby_table(ruby, NO_OWNER, table), &entry) || !ruby_flags(ruby, entry.key))
        return false;
    if (ruby->release >= RUBY_4_0)
        return ruby_is_internal(ruby, entry.value, INTERNAL_FIELDS);
    return ruby_flags(ruby, entry.key) & FLAG_HAS_GENERIC_IVARS && ruby_type_of(ruby, entry.key) != T_IMEMO &&
           is_data_address(ruby, entry.value);
}

static bool is_finalizers(struct ruby *ruby, uint64_t table)
{
    struct ruby_entry entry;
    return first_entry(ruby, ruby_table(ruby, NO_OWNER, table), &entry) &&
           ruby_flags(ruby, entry.key) & FLAG_HAS_FINALIZER && ruby_type_of(ruby, entry.value) == T_ARRAY;
}

static void for_each_static(struct ruby *ruby, void (*visit)(struct ruby *ruby, uint64_t place))
{
    vector_for_each(region, &ruby->memory->space->regions) {
        uint64_t end = region->flags & REGION_WRITABLE ? MINIMUM(region->end, ruby->module.end) : 0;
        for (uint64_t at = MAXIMUM(region->start, ruby->module.start); at < end && ruby->memory->budget;
             at += WORD_SIZE)
            visit(ruby, at);
    }
}

static void try_symbols(struct ruby *ruby, uint64_t place)
{
    if (!ruby->symbols_place)
        ruby_take_symbols(ruby, place);
}

static void try_tables(struct ruby *ruby, uint64_t place)
{
    uint64_t word = ruby_word(ruby, place);
    if (!is_data_address(ruby, word))
        return;
    ruby_try_transient_heap(ruby, place);
    if (!ruby->globals && is_globals(ruby, word))
        ruby->globals = word;
    if (!ruby->generic_ivars && is_generic_ivars(ruby, word))
        ruby->generic_ivars = word;
    if (!ruby->shapes && ruby->release >= RUBY_3_3)
        ruby_take_shapes(ruby, ruby->release >= RUBY_4_0 ? word : ruby_word(ruby, word));
}

bool ruby_find_tables(struct ruby *ruby)
{
    for (size_t i = 0; i < ruby->data_objects.count && !ruby->vm; i++) {
        struct ruby_data data = ruby_data(ruby, ruby->data_objects.items[i]);
        ruby->vm = data.kind == DATA_VM ? data.address : 0;
    }
    for_each_static(ruby, try_symbols);
    for_each_static(ruby, try_tables);
    for (uint64_t at = 0; ruby->release == RUBY_3_2 && !ruby->shapes && at < MEMBER_BYTES; at += WORD_SIZE)
        ruby_take_shapes(ruby, ruby_word(ruby, ruby->vm + at));
    return ruby->vm && ruby->symbols_place && ruby->globals && (ruby->shapes || ruby->release == RUBY_3_1);
}

void ruby_add_vm_roots(struct ruby *ruby)
{
    uint64_t binding = ruby_constant(ruby, ruby->object_class, "TOPLEVEL_BINDING");
    if (ruby_type_of(ruby, binding) == T_DATA && ruby_data(ruby, binding).kind == DATA_CLOSURE)
        ruby_add_main_roots(ruby, ruby_data(ruby, binding).address);
    vector_for_each(object, &ruby->data_objects) {
        struct ruby_data data = ruby_data(ruby, *object);
        if (data.kind == DATA_THREAD && data.address && ruby_thread_is_alive(ruby, data.address))
            ruby_add_root(ruby, *object, ruby->labels.thread);
        else if (data.kind == DATA_VM)
            ruby_add_root(ruby, *object, ruby->labels.vm);
        else if (data.kind == DATA_RACTOR)
            ruby_hold(ruby, SCRIPT_ROOT, *object, ruby->labels.vm, HOLD_INDIRECT);
    }
}

// A variable has either the value, or the address of a variable in C.
static void describe_globals(struct ruby *ruby, uint32_t vm)
{
    uint32_t unnamed = script_label(ruby->graph, NO_STEPS, "$" STEP_ELEMENTS);
    struct ruby_entries globals = ruby_id_table(ruby, vm, ruby->globals);
    for (struct ruby_entry entry; ruby_next_entry(ruby, &globals, &entry);) {
        uint64_t variable = ruby_word(ruby, entry.value + GLOBAL_VARIABLE);
        uint64_t data = ruby_word(ruby, variable + VARIABLE_DATA);
        uint32_t label = ruby_serial_label(ruby, entry.key);
        label = label == ruby->graph->elements ? unnamed : label;
        ruby_own(ruby, vm, entry.value);
        ruby_adopt_part(ruby, vm, variable, 1, 2);
        ruby_hold(ruby, SCRIPT_ROOT, is_data_address(ruby, data) ? ruby_word(ruby, data) : data, label,
                  HOLD_STRONG);
    }
}

static void describe_generic_ivars(struct ruby *ruby, uint32_t vm)
{
    struct ruby_entries entries = ruby_table(ruby, vm, ruby->generic_ivars);
    for (struct ruby_entry entry; ruby_next_entry(ruby, &entries, &entry);) {
        uint32_t block = ruby_is_slot(ruby, entry.key) ? script_block(ruby->graph, entry.key) : ID_NONE;
        if (ruby->release >= RUBY_4_0)
            ruby_hold(ruby, block, entry.value, NO_STEPS, HOLD_STRONG);
        else if (block != ID_NONE)
            ruby_hold_ivars(ruby, block, ruby_generic_ivars(ruby, block, entry.key, entry.value));
    }
}

// Of the collector's tables, only that of the finalizers holds anything. The collector is a member of the VM.
static void describe_finalizers(struct ruby *ruby, uint32_t vm, uint64_t member)
{
    uint64_t end = member + MINIMUM(script_room(ruby->graph, member), MEMBER_BYTES);
    for (uint64_t at = member; at < end && !ruby_is_slot(ruby, member); at += WORD_SIZE) {
        uint64_t table = ruby_word(ruby, at);
        if (!is_data_address(ruby, table) || !is_finalizers(ruby, table))
            continue;
        uint32_t label = script_label(ruby->graph, NO_STEPS, "[finalizers]");
        struct ruby_entries entries = ruby_table(ruby, vm, table);
        for (struct ruby_entry entry; ruby_next_entry(ruby, &entries, &entry);)
            ruby_hold(ruby, SCRIPT_ROOT, entry.value, label, HOLD_LOCAL);
    }
}

// Up to 3.4, this table is a member of the VM, and has each string as its own value.
static void describe_interned_strings(struct ruby *ruby, uint32_t vm, uint64_t table)
{
    struct ruby_entry entry;
    uint32_t block = script_block(ruby->graph, table);
    if (!is_data_address(ruby, table) || !first_entry(ruby, ruby_table(ruby, NO_OWNER, table), &entry) ||
        entry.key != entry.value ||
        (ruby_flags(ruby, entry.key) & (T_MASK | FLAG_IS_INTERNED)) != (T_STRING | FLAG_IS_INTERNED) ||
        !script_claim(ruby->graph, block, ruby->internal_type))
        return;
    script_hold(ruby->graph, vm, block, script_label(ruby->graph, NO_STEPS, INTERNED_STRINGS_LABEL),
                HOLD_STRONG);
    ruby_table(ruby, block, table);
}

// Up to 3.4, the table of the symbols by their text comes just before that by their number.
static void describe_symbols(struct ruby *ruby)
{
    uint64_t start = ruby->symbols_place - WORD_SIZE, end = ruby->symbols_place + 2 * (uint64_t)WORD_SIZE;
    ruby_hold(ruby, SCRIPT_ROOT, ruby_word(ruby, ruby->symbols_place),
              script_label(ruby->graph, NO_STEPS, "[symbols]"), HOLD_GUESS);
    id_map_add(&ruby->roots, ruby_word(ruby, ruby->symbols_place));
    script_weaken_roots(ruby->graph, start, end);
    if (ruby->release < RUBY_4_0)
        ruby_table(ruby, script_block(ruby->graph, ruby_word(ruby, ruby->symbols_place)),
                   ruby_word(ruby, start));
}

void ruby_describe_vm(struct ruby *ruby)
{
    enum { TABLE_DEPTH = 4 };
    struct script_graph *graph = ruby->graph;
    uint32_t vm = ID_NONE;
    vector_for_each(object, &ruby->data_objects) {
        struct ruby_data data = ruby_data(ruby, *object);
        if (data.kind == DATA_THREAD && data.address)
            ruby_describe_thread(ruby, script_block(graph, *object), data.address);
        else if (data.kind == DATA_VM)
            vm = script_block(graph, *object);
    }
    if (vm == ID_NONE)
        return;
    // Its parts get its type.
    graph->types->of_block[vm] = ruby->internal_type;
    ruby_adopt_part(ruby, vm, ruby->vm, TABLE_DEPTH, 1);
    vector_for_each(page, &ruby->pages)
        ruby_own(ruby, vm, ruby_word(ruby, page->start >> ruby->at.page_bits << ruby->at.page_bits));
    for (uint64_t at = 0; at < MEMBER_BYTES; at += WORD_SIZE) {
        describe_finalizers(ruby, vm, ruby_word(ruby, ruby->vm + at));
        describe_interned_strings(ruby, vm, ruby_word(ruby, ruby->vm + at));
    }
    describe_globals(ruby, vm);
    describe_generic_ivars(ruby, vm);
    describe_symbols(ruby);
}
