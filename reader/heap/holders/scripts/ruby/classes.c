#include "reader/heap/holders/scripts/ruby/classes.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/code.h"
#include "reader/heap/holders/scripts/ruby/ivars.h"

#include <string.h>

enum { CONSTANT_LINE = 4, CONSTANT_VALUE = 8, CONSTANT_FILE = 16 };
enum { MOST_ANCESTORS = 1024 };

static bool is_ancestor(struct ruby *ruby, uint64_t value)
{
    return ruby_is_module(ruby, value) || ruby_type_of(ruby, value) == T_ICLASS;
}

static struct ruby_entries constants_of(struct ruby *ruby, uint32_t owner, uint64_t class)
{
    return ruby_id_table(ruby, owner,
                         ruby_word(ruby, ruby_class_field(ruby, class, ruby->at.class_constants)));
}

uint64_t ruby_constant(struct ruby *ruby, uint64_t class, const char *name)
{
    struct ruby_entries constants = constants_of(ruby, NO_OWNER, class);
    struct ruby_text text;
    for (struct ruby_entry entry; ruby_next_entry(ruby, &constants, &entry);) {
        if (ruby_serial_text(ruby, entry.key, &text) && strcmp(text.bytes, name) == 0)
            return ruby_word(ruby, entry.value + CONSTANT_VALUE);
    }
    return 0;
}

static bool read_path(struct ruby *ruby, uint64_t class, struct ruby_text *path)
{
    if (!ruby_is_module(ruby, class))
        return false;
    uint64_t string = ruby->at.class_path ? ruby_word(ruby, class + ruby->at.class_path)
                                          : ruby_ivar(ruby, class, "__classpath__");
    return ruby_string(ruby, string, path) && path->length;
}

// Returns NULL for a class without a name. Any part of the name may have been made from data.
static char *name_of(struct ruby *ruby, uint64_t class)
{
    struct ruby_text path;
    char *name = NULL;
    if (!read_path(ruby, class, &path))
        return NULL;
    for (const char *part = path.bytes, *end; part; part = end ? end + strlen("::") : NULL) {
        AUTO_FREE char *before = name;
        end = strstr(part, "::");
        size_t length = end ? (size_t)(end - part) : strlen(part);
        bool is_known = script_names_have(ruby->names, part, length);
        name =
            must_asprintf("%s%s%.*s", before ? before : "", before ? "::" : "",
                          (int)(is_known ? length : strlen(STEP_ELEMENTS)), is_known ? part : STEP_ELEMENTS);
    }
    return name;
}

// Lists the classes and modules that constants lead to from Object.
static address_list named_classes(struct ruby *ruby)
{
    address_list classes = {0};
    struct id_map seen = {0};
    id_map_add(&seen, ruby->object_class);
    vector_push(&classes, ruby->object_class);
    for (size_t done = 0; done < classes.count; done++) {
        struct ruby_entries constants = constants_of(ruby, NO_OWNER, classes.items[done]);
        for (struct ruby_entry entry; ruby_next_entry(ruby, &constants, &entry);) {
            uint64_t value = ruby_word(ruby, entry.value + CONSTANT_VALUE);
            if (ruby_is_module(ruby, value) && id_map_add(&seen, value))
                vector_push(&classes, value);
        }
    }
    id_map_deinit(&seen);
    return classes;
}

// Such a constant has no line, and its file is none, the interpreter or an extension.
static bool is_defined_in_c(struct ruby *ruby, uint64_t constant)
{
    struct ruby_text file;
    uint64_t string = ruby_word(ruby, constant + CONSTANT_FILE);
    if (ruby_u32(ruby, constant + CONSTANT_LINE))
        return false;
    if (!ruby_string(ruby, string, &file))
        return !ruby_is_slot(ruby, string);
    const char *dot = strrchr(file.bytes, '.');
    return dot ? strcmp(dot, ".so") == 0
               : strcmp(file.bytes, "ruby") == 0 || strcmp(file.bytes, "<main>") == 0;
}

// A class that is not among `named` may be dead, and any string may have taken the slot of its path.
static void add_nesting_names(struct ruby *ruby, uint64_t nesting, const struct id_map *named,
                              struct id_map *seen)
{
    enum { NESTING_CLASS = 16, NESTING_OUTER = 24 };
    for (; ruby_is_internal(ruby, nesting, INTERNAL_NESTING) && id_map_add(seen, nesting);
         nesting = ruby_word(ruby, nesting + NESTING_OUTER)) {
        struct ruby_text path;
        bool is_from_class_eval = ruby_word(ruby, nesting) & USER_FLAG(5);
        uint64_t class = ruby_word(ruby, nesting + NESTING_CLASS);
        if (is_from_class_eval || id_map_find(named, class) == ID_NONE || !read_path(ruby, class, &path))
            continue;
        const char *colon = strrchr(path.bytes, ':'), *name = colon ? colon + 1 : path.bytes;
        script_names_add(ruby->names, name, strlen(name));
    }
}

void ruby_add_class_names(struct ruby *ruby)
{
    AUTO_FREE address_list classes = named_classes(ruby);
    struct id_map named = {0}, seen = {0};
    vector_for_each(class, &classes) {
        id_map_add(&named, *class);
        struct ruby_entries constants = constants_of(ruby, NO_OWNER, *class);
        struct ruby_text text;
        for (struct ruby_entry entry; ruby_next_entry(ruby, &constants, &entry);) {
            if (is_defined_in_c(ruby, entry.value) && ruby_serial_text(ruby, entry.key, &text))
                script_names_add(ruby->names, text.bytes, text.length);
        }
    }
    vector_for_each(method, &ruby->methods)
        add_nesting_names(ruby, ruby_method_nesting(ruby, *method), &named, &seen);
    id_map_deinit(&named);
    id_map_deinit(&seen);
}

void ruby_add_class_roots(struct ruby *ruby)
{
    AUTO_FREE address_list classes = named_classes(ruby);
    vector_for_each(class, &classes) {
        AUTO_FREE char *name = name_of(ruby, *class);
        if (name)
            ruby_add_root(ruby, *class,
                          script_label(ruby->graph, NO_STEPS, strcmp(name, STEP_ELEMENTS) ? name : "::[*]"));
    }
}

uint32_t ruby_instance_type(struct ruby *ruby, uint64_t class)
{
    uint32_t type = id_map_find(&ruby->class_types, class);
    if (type != ID_NONE)
        return type;
    uint64_t ancestor = class;
    for (int i = 0; i < MOST_ANCESTORS && is_ancestor(ruby, ancestor); i++) {
        AUTO_FREE char *name = ruby_is_singleton_class(ruby, ancestor) ? NULL : name_of(ruby, ancestor);
        if (name && name[strlen(name) - 1] != ']')
            return id_map_intern(&ruby->class_types, class, script_type(ruby->graph, name));
        ancestor = ruby_superclass(ruby, ancestor);
    }
    return id_map_intern(&ruby->class_types, class, 0);
}

uint64_t ruby_struct_members(struct ruby *ruby, uint64_t class)
{
    uint32_t block = id_map_find(&ruby->struct_members, class);
    uint64_t ancestor = class;
    for (int i = 0; block == ID_NONE && i < MOST_ANCESTORS && is_ancestor(ruby, ancestor); i++) {
        uint64_t members = ruby_is_module(ruby, ancestor) ? ruby_ivar(ruby, ancestor, "__members__") : 0;
        block = ruby_is_slot(ruby, members) ? script_block(ruby->graph, members) : ID_NONE;
        ancestor = ruby_superclass(ruby, ancestor);
    }
    return block == ID_NONE
               ? 0
               : ruby->graph->index->blocks[id_map_intern(&ruby->struct_members, class, block)].start;
}

// A class that prepends a module moves its own methods into one of its ancestors. Any other such ancestor
// only borrows the table of a module.
static bool owns_methods(struct ruby *ruby, uint64_t ancestor)
{
    uint64_t at = ruby_word(ruby, ancestor + OBJECT_CLASS);
    if (!ruby_is_module(ruby, at))
        return false;
    for (int i = 0; i < MOST_ANCESTORS; i++) {
        at = ruby_superclass(ruby, at);
        if (at == ancestor || ruby_type_of(ruby, at) != T_ICLASS)
            break;
    }
    return at == ancestor;
}

static void hold_methods(struct ruby *ruby, uint32_t block, uint64_t class)
{
    struct ruby_entries methods =
        ruby_id_table(ruby, block, ruby_word(ruby, ruby_class_field(ruby, class, ruby->at.class_methods)));
    for (struct ruby_entry entry; ruby_next_entry(ruby, &methods, &entry);)
        ruby_hold(ruby, block, entry.value, ruby->labels.methods, HOLD_STRONG);
}

// Object's constants are known by their names alone.
static void hold_constants(struct ruby *ruby, uint32_t block, uint64_t class)
{
    struct ruby_entries constants = constants_of(ruby, block, class);
    for (struct ruby_entry entry; ruby_next_entry(ruby, &constants, &entry);) {
        uint32_t label = ruby_serial_label(ruby, entry.key);
        ruby_own(ruby, block, entry.value);
        ruby_hold(ruby, class == ruby->object_class && label != ruby->graph->elements ? SCRIPT_ROOT : block,
                  ruby_word(ruby, entry.value + CONSTANT_VALUE), label, HOLD_STRONG);
        ruby_hold(ruby, block, ruby_word(ruby, entry.value + CONSTANT_FILE), NO_STEPS, HOLD_LAST);
    }
}

void ruby_describe_class(struct ruby *ruby, uint32_t block, uint64_t class)
{
    enum { CACHE_DEPTH = 3 };
    bool is_module = ruby_is_module(ruby, class);
    if (ruby->release == RUBY_3_1)
        ruby_adopt_part(ruby, block, ruby_class_field(ruby, class, 0), CACHE_DEPTH, 1);
    ruby_adopt(ruby, block, CACHE_DEPTH, 1);
    if (is_module || owns_methods(ruby, class))
        hold_methods(ruby, block, class);
    if (is_module) {
        hold_constants(ruby, block, class);
        ruby_hold_ivars(ruby, block, ruby_ivars(ruby, block, class));
    }
}
