#include "reader/heap/holders/scripts/python/roots.h"

#include "reader/heap/holders/scripts/python/names.h"
#include "reader/heap/holders/scripts/python/references.h"
#include "share/util/hash.h"
#include "share/util/text.h"

enum { DEEPEST_CLASS = 4 };

struct module {
    uint64_t dict;
    struct python_text name;
    uint32_t label, code_label;
};

static bool can_grow(struct python *python, uint64_t object)
{
    const struct python_type *type = python_type_in(python, script_block(python->graph, object), object);
    return type && type->kind != KIND_LEAF && type->kind != KIND_STRING && type->kind != KIND_TYPE &&
           type->kind != KIND_FUNCTION;
}

// Such a function is only code, and there are too many to give each a path.
static bool is_stateless(struct python *python, uint64_t function)
{
    uint64_t defaults = python_word(python, function + FUNCTION_DEFAULTS);
    uint64_t closure = python_word(python, function + FUNCTION_CLOSURE);
    bool has_state = python_dict_entries(python, python_word(python, function + FUNCTION_DICT)).left;
    for (uint64_t i = python_tuple_size(python, defaults); i-- > 0 && python->memory->budget;)
        has_state |= can_grow(python, python_tuple_item(python, defaults, i));
    for (uint64_t i = python_tuple_size(python, closure); i-- > 0 && python->memory->budget;) {
        // A method that calls super() has a cell for its class.
        uint64_t value = python_word(python, python_tuple_item(python, closure, i) + CELL_VALUE);
        has_state |= !python_is(python, value, KIND_TYPE);
    }
    struct python_entries keywords =
        python_dict_entries(python, python_word(python, function + FUNCTION_KEYWORD_DEFAULTS));
    while (python_next_entry(python, &keywords))
        has_state |= can_grow(python, keywords.value);
    return !has_state;
}

void python_add_root(struct python *python, uint64_t object, uint32_t label)
{
    uint32_t block = script_block(python->graph, object);
    if (python_set_home(python, object, block, AS_OBJECT))
        script_hold(python->graph, SCRIPT_ROOT, block, label, HOLD_STRONG);
}

static bool is_class_of(struct python *python, const struct module *module, uint64_t type)
{
    struct python_text name;
    python_text(python, python_dict_get(python, python_word(python, type + TYPE_DICT), "__module__"), &name);
    return text_equal(name.bytes, module->name.bytes);
}

// A function or class belongs to the module that defines it, and not to those that import it.
static void claim_definitions(struct python *python, const struct module *module, uint64_t dict, int depth)
{
    uint32_t home = script_block(python->graph, dict);
    for (struct python_entries entries = python_dict_entries(python, dict);
         python_next_entry(python, &entries);) {
        uint64_t value = entries.value;
        const struct python_type *type = python_type_in(python, script_block(python->graph, value), value);
        enum python_kind kind = type ? type->kind : KIND_OTHER;
        uint64_t function = kind == KIND_WRAPPER ? python_word(python, value + WRAPPER_FUNCTION) : value;
        if (kind == KIND_NATIVE_CODE) {
            python_add_root(python, value, module->code_label);
        } else if (kind == KIND_TYPE) {
            if (depth < DEEPEST_CLASS && is_class_of(python, module, value) &&
                python_set_home(python, value, home, AS_OBJECT))
                claim_definitions(python, module, python_word(python, value + TYPE_DICT), depth + 1);
        } else if (type && python_is(python, function, KIND_FUNCTION) &&
                   python_word(python, function + FUNCTION_GLOBALS) == module->dict) {
            if (is_stateless(python, function))
                python_add_root(python, value, module->code_label);
            else
                python_set_home(python, value, home, AS_OBJECT);
        }
    }
}

// Python moves a module to the end of sys.modules once it has run. So where several have an object under the
// same name, the later ones have imported it.
static void add_globals(struct python *python, const struct module *module, struct id_map *bindings)
{
    struct script_graph *graph = python->graph;
    uint32_t home = script_block(graph, module->dict);
    for (struct python_entries entries = python_dict_entries(python, module->dict);
         python_next_entry(python, &entries);) {
        uint32_t block = script_queue(graph, entries.value, AS_OBJECT);
        if (python_may_hold(python, home, block) &&
            id_map_add(bindings, hash_pair(entries.key, entries.value)))
            script_hold(graph, SCRIPT_ROOT, block,
                        steps_join(&graph->steps, module->label, python_key_label(python, entries.key)),
                        HOLD_STRONG);
    }
}

void python_add_modules(struct python *python, uint64_t sys)
{
    AUTO_FREE VECTOR(struct module) modules = {0};
    AUTO(id_map) bindings = {0};
    uint64_t table = python_dict_get(python, python_word(python, sys + MODULE_DICT), "modules");
    for (struct python_entries entries = python_dict_entries(python, table);
         python_next_entry(python, &entries);) {
        struct module module = {python_word(python, entries.value + MODULE_DICT)};
        if (!python_is(python, entries.value, KIND_MODULE) ||
            !python_set_home(python, module.dict, script_block(python->graph, entries.value), AS_GLOBALS))
            continue;
        python_text(python, python_dict_get(python, module.dict, "__name__"), &module.name);
        module.label = python_module_label(python, entries.value, &module.name);
        module.code_label = script_label(python->graph, module.label, "[code]");
        python_add_root(python, entries.value, module.label);
        claim_definitions(python, &module, module.dict, 0);
        vector_push(&modules, module);
    }
    vector_for_each(module, &modules)
        add_globals(python, module, &bindings);
}

static void add_frames(struct python *python, uint64_t frame, struct id_map *seen)
{
    for (; frame && id_map_add(seen, frame);
         frame = python_word(python, frame + python->layout->frame_previous)) {
        uint64_t code = python_word(python, frame + python->layout->frame_code) & ~(uint64_t)3;
        if (python_is(python, code, KIND_CODE))
            python_hold_frame(python, SCRIPT_ROOT, frame, python_frame_label(python, code), HOLD_LOCAL);
    }
}

void python_add_threads(struct python *python)
{
    const struct python_layout *layout = python->layout;
    AUTO(id_map) seen = {0};
    uint32_t locals = script_label(python->graph, NO_STEPS, "[Python thread]");
    uint32_t context = script_label(python->graph, locals, "[context]");
    for (uint64_t interpreter =
             python_word(python, python->build.runtime.start + layout->runtime_interpreters);
         interpreter && id_map_add(&seen, interpreter);
         interpreter = python_word(python, interpreter + layout->interpreter_next)) {
        for (uint64_t thread = python_word(python, interpreter + layout->interpreter_threads);
             thread && id_map_add(&seen, thread); thread = python_word(python, thread + THREAD_NEXT)) {
            if (python_word(python, thread + THREAD_INTERPRETER) != interpreter) {
                script_damage(python->memory, "a thread is not where its interpreter says");
                break;
            }
            uint64_t frame = python_word(python, thread + layout->thread_frame);
            add_frames(python,
                       layout->has_cframes ? python_word(python, frame + layout->cframe_frame) : frame,
                       &seen);
            python_hold(python, SCRIPT_ROOT, python_word(python, thread + layout->thread_dict), locals,
                        HOLD_INDIRECT);
            python_hold(python, SCRIPT_ROOT, python_word(python, thread + layout->thread_context), context,
                        HOLD_LOCAL);
        }
    }
}
