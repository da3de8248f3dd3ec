#include "reader/heap/holders/scripts/python/names.h"

#include "share/util/hash.h"
#include "share/util/text.h"

void python_code_search_deinit(struct python_code_search *search)
{
    vector_deinit(&search->codes);
    vector_deinit(&search->strings);
    id_map_deinit(&search->seen);
    id_map_deinit(&search->nested);
    id_map_deinit(&search->of_main);
    id_map_deinit(&search->keys);
    vector_deinit(&search->values);
}

static void note_code(struct python *python, struct python_code_search *search, uint64_t code)
{
    if (python_is(python, code, KIND_CODE) && id_map_add(&search->seen, code))
        vector_push(&search->codes, code);
}

static uint64_t key_of(uint64_t dict, const char *text)
{
    return hash_bytes(dict, text, strlen(text));
}

// Like python_dict_get(), but reads each dictionary once. A method __f of the class A has the key _A__f.
static uint64_t defined_in(struct python *python, struct python_code_search *search, uint64_t dict,
                           const char *name)
{
    struct python_text key;
    struct python_entries entries =
        id_map_add(&search->seen, dict) ? python_dict_entries(python, dict) : (struct python_entries){0};
    while (python_next_entry(python, &entries)) {
        python_text(python, entries.key, &key);
        const char *private = *key.bytes == '_' ? strstr(key.bytes + 1, "__") : NULL;
        id_map_intern(&search->keys, key_of(dict, key.bytes), (uint32_t)search->values.count);
        if (private)
            id_map_intern(&search->keys, key_of(dict, private), (uint32_t)search->values.count);
        vector_push(&search->values, entries.value);
    }
    uint32_t id = id_map_find(&search->keys, key_of(dict, name));
    return id == ID_NONE ? 0 : search->values.items[id];
}

static void add_parts(struct python *python, uint64_t string)
{
    struct python_text text;
    python_text(python, string, &text);
    for (char *rest = text.bytes, *name; (name = strsep(&rest, "."));)
        script_names_add(python->names, name, strlen(name));
}

// A qualified name has the names of the classes, whose own code is gone once it has run. But code.replace()
// can set any name, so it counts only as far as it leads through the module and its classes.
static void add_defined_name(struct python *python, struct python_code_search *search, uint64_t code,
                             uint64_t dict)
{
    struct python_text text;
    python_text(python, python_word(python, code + CODE_QUALIFIED_NAME), &text);
    for (char *rest = text.bytes, *name; dict && (name = strsep(&rest, "."));) {
        uint64_t value = defined_in(python, search, dict, name);
        if (value)
            script_names_add(python->names, name, strlen(name));
        dict = python_is(python, value, KIND_TYPE) ? python_word(python, value + TYPE_DICT) : 0;
    }
}

// Code from a string has a name such as "<string>" or "<template>" in place of a file's.
static bool is_file(struct python *python, uint64_t path)
{
    struct python_text text;
    python_text(python, path, &text);
    return python_is(python, path, KIND_STRING) &&
           (*text.bytes != '<' || text_starts_with(text.bytes, "<frozen "));
}

// That is a program which came from -c, from standard input or from a host.
static bool is_main_without_file(struct python *python, uint64_t globals)
{
    struct python_text name;
    python_text(python, python_dict_get(python, globals, "__name__"), &name);
    return text_equal(name.bytes, "__main__") &&
           !is_file(python, python_dict_get(python, globals, "__file__"));
}

// In 3.11 the code of the frozen modules is static, so only functions and other code lead to it.
void python_note_object(struct python *python, struct python_code_search *search, uint64_t object,
                        enum python_kind kind)
{
    if (kind == KIND_CODE)
        note_code(python, search, object);
    if (kind != KIND_FUNCTION)
        return;
    uint64_t code = python_word(python, object + FUNCTION_CODE),
             globals = python_word(python, object + FUNCTION_GLOBALS);
    note_code(python, search, code);
    if (!id_map_add(&search->seen, hash_pair(code, globals)))
        return;
    if (!is_file(python, python_word(python, code + CODE_FILE))) {
        if (!is_main_without_file(python, globals))
            return;
        id_map_add(&search->of_main, code);
    }
    add_defined_name(python, search, code, globals);
}

static void find_nested(struct python *python, struct python_code_search *search)
{
    for (size_t done = 0; done < search->codes.count; done++) {
        uint64_t code = search->codes.items[done], constants = python_word(python, code + CODE_CONSTANTS);
        for (uint64_t at = python_tuple_size(python, constants); at-- > 0 && python->memory->budget;) {
            uint64_t inner = python_tuple_item(python, constants, at);
            if (!python_is(python, inner, KIND_CODE))
                continue;
            note_code(python, search, inner);
            id_map_add(&search->nested, inner);
            if (id_map_find(&search->of_main, code) != ID_NONE)
                id_map_add(&search->of_main, inner);
        }
    }
}

static void note_string(struct python_code_search *search, uint64_t string)
{
    if (id_map_add(&search->seen, string))
        vector_push(&search->strings, string);
}

void python_add_names(struct python *python, struct python_code_search *search)
{
    AUTO(id_map) added = {0};
    find_nested(python, search);
    vector_for_each(code, &search->codes) {
        bool gives_names = is_file(python, python_word(python, *code + CODE_FILE)) ||
                           id_map_find(&search->of_main, *code) != ID_NONE;
        const uint64_t tuples[] = {python_word(python, *code + CODE_NAMES),
                                   python_word(python, *code + CODE_LOCAL_NAMES)};
        note_string(search, python_word(python, *code + CODE_NAME));
        note_string(search, python_word(python, *code + CODE_QUALIFIED_NAME));
        if (gives_names && id_map_find(&search->nested, *code) != ID_NONE)
            add_parts(python, python_word(python, *code + CODE_QUALIFIED_NAME));
        for (size_t i = 0; i < LENGTH(tuples); i++) {
            for (uint64_t at = python_tuple_size(python, tuples[i]); at-- > 0 && python->memory->budget;) {
                uint64_t string = python_tuple_item(python, tuples[i], at);
                note_string(search, string);
                if (gives_names && id_map_add(&added, string))
                    add_parts(python, string);
            }
        }
    }
}

// Whether each part between dots is a name in the code, or one of the compiler's own.
static bool is_made_of_names(struct python *python, struct python_text text)
{
    static const char *const own[] = {"<module>",   "<locals>",  "<lambda>",  "<genexpr>",
                                      "<listcomp>", "<setcomp>", "<dictcomp>"};
    for (char *rest = text.bytes, *part; (part = strsep(&rest, "."));) {
        bool is_known = script_names_have(python->names, part, strlen(part));
        for (size_t i = 0; i < LENGTH(own); i++)
            is_known |= text_equal(part, own[i]);
        if (!is_known)
            return false;
    }
    return true;
}

// Whether a folder in the path has this name, or its file has it before the first dot.
static bool is_in_path(const char *path, const char *name)
{
    size_t length = strlen(name);
    for (const char *slash = path; length && (slash = strchr(slash, '/')); slash++) {
        if (text_starts_with(slash + 1, name) && (slash[1 + length] == '/' || slash[1 + length] == '.'))
            return true;
    }
    return false;
}

static bool is_defined_in_c(struct python *python, uint64_t module, const struct python_text *name)
{
    char literal[sizeof name->bytes];
    uint64_t definition = python_word(python, module + MODULE_DEFINITION);
    return definition &&
           script_literal(python->memory, python_word(python, definition + DEFINITION_NAME), literal,
                          sizeof literal) &&
           text_equal(literal, name->bytes);
}

// These exist before anything can be imported from a file.
static bool is_built_in(const char *name)
{
    return text_equal(name, "__main__") || text_equal(name, "zipimport") ||
           text_equal(name, "_frozen_importlib") || text_equal(name, "_frozen_importlib_external");
}

// Only a module that a loader has made has a __spec__, and then __file__ is where it was found. A package may
// be imported under another name than its folder's.
uint32_t python_module_label(struct python *python, uint64_t module, const struct python_text *name)
{
    if (is_built_in(name->bytes) || is_defined_in_c(python, module, name))
        return script_label(python->graph, NO_STEPS, name->bytes);
    struct python_text path = {0}, parts = *name;
    uint64_t dict = python_word(python, module + MODULE_DICT);
    if (script_block(python->graph, python_dict_get(python, dict, "__spec__")) != ID_NONE)
        python_text_end(python, python_dict_get(python, dict, "__file__"), &path);
    AUTO_FREE char *label = NULL;
    bool has_known_part = false;
    for (char *rest = parts.bytes, *part; (part = strsep(&rest, "."));) {
        AUTO_FREE char *before = label;
        bool is_known = script_names_have(python->names, part, strlen(part)) || is_in_path(path.bytes, part);
        label =
            must_asprintf("%s%s%s", before ? before : "", before ? "." : "", is_known ? part : STEP_ELEMENTS);
        has_known_part |= is_known;
    }
    return script_label(python->graph, NO_STEPS, has_known_part ? label : "[Python module]");
}

uint32_t python_frame_label(struct python *python, uint64_t code)
{
    struct python_text name;
    python_text(python, python_word(python, code + CODE_QUALIFIED_NAME), &name);
    return script_label(python->graph, NO_STEPS,
                        is_made_of_names(python, name) ? name.bytes : "[Python frame]");
}
