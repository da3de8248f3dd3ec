#include "reader/heap/holders/scripts/python/python.h"

#include "reader/heap/holders/scripts/python/names.h"
#include "reader/heap/holders/scripts/python/pymalloc.h"
#include "reader/heap/holders/scripts/python/references.h"
#include "reader/heap/holders/scripts/python/roots.h"
#include "reader/heap/modules.h"
#include "share/util/text.h"

static bool find(struct script_heap *script, const struct heap *heap)
{
    struct python *python = script->state;
    if (!python_build_find(&python->build, &script->memory))
        return false;
    pymalloc_add_blocks(&script->blocks, &script->memory, heap);
    return true;
}

// Returns the type of the object that the block seems to hold, or NULL.
static struct python_type *find_object(struct python *python, uint32_t block, uint64_t *object)
{
    uint64_t start = python->graph->index->blocks[block].start;
    for (*object = start; *object <= start + LARGEST_HEADERS; *object += GC_HEADER_SIZE) {
        struct python_type *type = python_type_in(python, block, *object);
        if (type)
            return type;
    }
    return NULL;
}

static bool is_sys(struct python *python, uint64_t module)
{
    struct python_text name;
    python_text(python, python_dict_get(python, python_word(python, module + MODULE_DICT), "__name__"),
                &name);
    return text_equal(name.bytes, "sys");
}

// Python keeps one copy of each name, which says nothing about the objects that use it.
static void add_roots(struct python *python)
{
    AUTO(python_code_search) search = {0};
    AUTO_FREE VECTOR(uint64_t) sys_modules = {0};
    for (uint32_t block = 0; block < python->graph->index->count && python->memory->budget; block++) {
        uint64_t object;
        const struct python_type *type = find_object(python, block, &object);
        if (type && type->kind == KIND_MODULE && is_sys(python, object))
            vector_push(&sys_modules, object);
        else if (type)
            python_note_object(python, &search, object, type->kind);
    }
    python_add_names(python, &search);
    uint32_t label = script_label(python->graph, NO_STEPS, "[names in Python code]");
    vector_for_each(name, &search.strings) {
        if (python_is(python, *name, KIND_STRING))
            python_add_root(python, *name, label);
    }
    vector_for_each(sys, &sys_modules)
        python_add_modules(python, *sys);
    python_add_threads(python);
}

// The interpreter's own variables are its collector's lists, its caches and its free lists. Those of a
// program that has Python linked in are not.
static void weaken_own_variables(struct python *python)
{
    const struct region *module = python->build.module;
    const char *name = path_file_name(module->path);
    script_weaken_roots(python->graph, python->build.runtime.start, python->build.runtime.end);
    if (text_starts_with(name, "python") || text_starts_with(name, "libpython"))
        script_weaken_roots(python->graph, module->start, module_end(python->memory->space, module->start));
}

static void walk(struct script_heap *script)
{
    struct python *python = script->state;
    python_objects_init(python, script);
    weaken_own_variables(python);
    add_roots(python);
    python_describe_queued(python);
    // The rest is held by native code, or is garbage.
    for (uint32_t block = 0; block < python->graph->index->count && python->memory->budget; block++) {
        uint64_t object;
        if (!script_is_claimed(python->graph, block) && find_object(python, block, &object)) {
            script_queue(python->graph, object, AS_OBJECT);
            python_describe_queued(python);
        }
    }
}

static void deinit(struct script_heap *script)
{
    python_objects_deinit(script->state);
}

const struct script_runtime python_script_runtime = {
    "Python", "[unreferenced Python objects]", sizeof(struct python), find, walk, deinit};
