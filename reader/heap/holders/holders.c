#include "reader/heap/holders/holders.h"

#include "reader/heap/holders/native/walk.h"

static range_list root_words(const struct graph *scanned)
{
    range_list words = {0};
    vector_for_each(root, &scanned->roots) {
        if (words.count && vector_last(&words)->end == root->where)
            vector_last(&words)->end += WORD_SIZE;
        else if (root->kind == ROOT_MEMORY || root->kind == ROOT_STACK)
            ranges_add(&words, root->where, root->where + WORD_SIZE);
    }
    ranges_merge(&words);
    return words;
}

// The first module is the program, which may have thread-local variables.
static bool matters(const struct module_question *question)
{
    const struct loaded_module *module = question->module;
    const struct range *root = vector_range_from(question->roots, module->start);
    bool has_frame = false;
    vector_for_each(frame, question->frames)
        has_frame |= frame->at.ip > module->start && frame->at.ip <= module->end;
    return has_frame || (root && root->start < module->end) || module == question->places->modules.items;
}

static bool has_vtable(const struct types *types, const struct loaded_module *module)
{
    vector_for_each(vtable, &types->vtables) {
        if (*vtable >= module->start && *vtable < module->end)
            return true;
    }
    return false;
}

static void read_modules(struct holders *holders, struct module_names *names, const struct graph *scanned,
                         const struct types *types, struct space *space)
{
    AUTO_FREE range_list roots = root_words(scanned);
    AUTO_FREE call_frame_list frames = places_frames(&holders->places);
    vector_for_each(module, &holders->places.modules) {
        struct module_question question = {&holders->places, module, &roots, &frames, &types->names};
        if (module->fd >= 0 && (matters(&question) || has_vtable(types, module)) &&
            !module_names_read(names, &question))
            space_note(space,
                       "the symbols or debug data of %s cannot be read in full, so some holders lack names",
                       module->path);
    }
    module_names_sort(names);
}

void holders_find(struct holders *holders, struct graph *scanned, const struct groups *groups,
                  const struct types *types, struct space *space)
{
    struct module_names names;
    steps_init(&holders->steps);
    module_names_init(&names, &holders->steps, (uint32_t)types->names.strings.count);
    read_modules(holders, &names, scanned, types, space);
    script_graph_finish(&holders->scripts.graph, scanned, &holders->steps);
    native_walk(&holders->graph, scanned, holders->scripts.count ? &holders->scripts.graph : NULL, groups,
                types, &holders->places, &names);
    if (names.layouts.is_cut)
        space_note(space,
                   "some types in the debug data are too complex to follow, so some holders lack names");
    module_names_deinit(&names);
    paths_init(&holders->paths, &holders->graph, &holders->steps);
    if (!scanned->holders)
        holder_graph_drop_nodes(&holders->graph);
    if (holders->paths.is_cut)
        space_note(space,
                   "some paths of holders are cut short, since they are too many or too long; their bytes "
                   "count under the last step that is shown");
}

void holders_deinit(struct holders *holders)
{
    places_deinit(&holders->places);
    scripts_deinit(&holders->scripts);
    steps_deinit(&holders->steps);
    holder_graph_drop_nodes(&holders->graph);
    vector_deinit(&holders->graph.shapes);
    paths_deinit(&holders->paths);
}
