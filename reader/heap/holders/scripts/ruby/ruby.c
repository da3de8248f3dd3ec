#include "reader/heap/holders/scripts/ruby/ruby.h"

#include "reader/heap/holders/scripts/ruby/adoption.h"
#include "reader/heap/holders/scripts/ruby/classes.h"
#include "reader/heap/holders/scripts/ruby/code.h"
#include "reader/heap/holders/scripts/ruby/objects.h"
#include "reader/heap/holders/scripts/ruby/pages.h"
#include "reader/heap/holders/scripts/ruby/vm.h"
#include "reader/heap/modules.h"
#include "share/protocol/runtimes/ruby.h"

// The columns are the groups in struct ruby_offsets.
// clang-format off
static const struct ruby_offsets offsets[RUBY_RELEASES] = {
    //            page      class             shape               code           thread
    [RUBY_3_1] = {14, 12,    8, 16, 24,   0,   0,  0,  0,  0,  0, 152, 240, 192, 40, 56},
    [RUBY_3_2] = {16,  8,   32, 24, 40,   0,  32, 28, 16, 24, 11, 144, 232, 184, 48, 56},
    [RUBY_3_3] = {16, 12,   32, 24, 40, 152,  40, 28, 16, 24, 11, 144, 232, 184, 48, 56},
    [RUBY_3_4] = {16, 12,   32, 24, 40, 152,  40, 28, 16, 24,  2, 144, 232, 184, 48, 56},
    [RUBY_4_0] = {16, 12,   40, 48, 56, 152,  40, 24, 28, 32,  0, 144, 240, 192, 48, 72},
};
// clang-format on

// A program that embeds Ruby may have its own copy of the variable, and then the library's stays 0.
static uint64_t find_object_class(struct ruby *ruby)
{
    static const char name[] = "rb_cObject";
    struct space *space = ruby->memory->space;
    uint64_t class = 0;
    for (const struct region *module = NULL; !class && (module = script_next_module(space, module, name));)
        class = ruby_word(ruby, module_symbol(space, module, name));
    return class;
}

// Ruby::Box gives a built-in class further tables for each box, which we do not read.
static bool uses_boxes(struct ruby *ruby)
{
    enum { CLASS_BOXES = 160 };
    return ruby->release >= RUBY_4_0 && ruby_word(ruby, ruby->object_class) & USER_FLAG(4) &&
           ruby_word(ruby, ruby->object_class + CLASS_BOXES);
}

static bool find(struct script_heap *script, const struct heap *heap)
{
    struct ruby *ruby = script->state;
    struct space *space = script->memory.space;
    const struct region *module = script_next_module(space, NULL, RUBY_MARKER);
    ruby->memory = &script->memory;
    if (!module || !(ruby->object_class = find_object_class(ruby)))
        return false;
    int numbers[2];
    script_read(ruby->memory, module_symbol(space, module, "ruby_api_version"), numbers, sizeof numbers);
    if (!(ruby->version = ruby_version_of(numbers[0], numbers[1]))) {
        space_note(space,
                   "the heap of Ruby %d.%d is unknown to us, so its objects are neither counted nor named",
                   numbers[0], numbers[1]);
        return false;
    }
    ruby->release = ruby->version->release;
    ruby->at = offsets[ruby->release];
    ruby->module = (struct range){module->start, module_end(space, module->start)};
    ruby_find_pages(ruby, heap, &script->blocks);
    if (ruby_type_of(ruby, ruby->object_class) != T_CLASS || !ruby_find_tables(ruby)) {
        space_note(space,
                   "the heap of Ruby %d.%d is corrupt, or not laid out as usual, so its objects are neither "
                   "counted nor named",
                   numbers[0], numbers[1]);
        return false;
    }
    if (uses_boxes(ruby))
        space_note(space, "Ruby's boxes are not followed, so what only a box holds may count as garbage");
    ruby_add_transient_blocks(ruby, heap, &script->blocks);
    return true;
}

static void walk(struct script_heap *script)
{
    struct ruby *ruby = script->state;
    struct script_graph *graph = ruby->graph = script->graph;
    ruby->names = &script->names;
    ruby->files = &script->files;
    ruby->labels.vm = script_label(graph, NO_STEPS, "[Ruby VM]");
    ruby->labels.class = script_label(graph, NO_STEPS, "[class]");
    ruby->labels.methods = script_label(graph, NO_STEPS, "[methods]");
    ruby->labels.thread = script_label(graph, NO_STEPS, "[Ruby thread]");
    ruby->labels.self = script_label(graph, NO_STEPS, "self");
    ruby->labels.fallback = script_label(graph, NO_STEPS, "[default]");
    ruby->internal_type = script_type(graph, "[Ruby internal]");
    ruby->code_type = script_type(graph, "[Ruby code]");

    ruby_add_code_names(ruby);
    ruby_add_class_names(ruby);
    ruby_claim_objects(ruby);
    ruby_add_class_roots(ruby);
    ruby_add_vm_roots(ruby);
    ruby_describe_vm(ruby);
    ruby_describe_objects(ruby);
    ruby_finish_adoptions(ruby);
}

static void deinit(struct script_heap *script)
{
    struct ruby *ruby = script->state;
    vector_deinit(&ruby->pages);
    vector_deinit(&ruby->codes);
    vector_deinit(&ruby->data_objects);
    vector_deinit(&ruby->methods);
    vector_deinit(&ruby->symbol_chunks);
    id_map_deinit(&ruby->page_ids);
    id_map_deinit(&ruby->roots);
    id_map_deinit(&ruby->class_types);
    id_map_deinit(&ruby->id_labels);
    id_map_deinit(&ruby->data_kinds);
    id_map_deinit(&ruby->struct_members);
}

const struct script_runtime ruby_runtime = {"Ruby", "[Ruby garbage]", sizeof(struct ruby), find, walk,
                                            deinit};
