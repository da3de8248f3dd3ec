#include "reader/heap/holders/native/walk.h"

#include "reader/heap/holders/native/references.h"
#include "reader/heap/holders/scripts/script_graph.h"
#include "share/util/text.h"

// An outer frame outlives the inner ones, and the main thread the others. So of the frames that hold
// anything, this many in each thread have an origin of their own.
enum { RANKED_FRAMES = 8 };

// An edge's weakness is twice its origin, and 1 more for a guess.
enum origin {
    FROM_SCRIPT,
    FROM_SCRIPT_LOCAL,
    FROM_SCRIPT_INDIRECT,
    FROM_STATIC,
    FROM_LOCAL,
    FROM_MEMORY = FROM_LOCAL + 2 * RANKED_FRAMES,
    FROM_STACK,
    FROM_INTERPRETER,
    FROM_NOTHING, // a script's garbage
    ORIGINS,
};

// The first pointer to reach a block gives it its type, so the most telling ones are followed first.
enum trust {
    TO_TYPED_START,
    TO_TYPED_INSIDE,
    TO_UNTYPED,
    TO_UNTYPED_INSIDE,
    GUESSED,
    GUESSED_INSIDE,
    TRUSTS
};

// A pointer that leads beyond a block's first object, and at least this far in, is to one part of an array or
// a pool. Until that can be judged, an edge's weakness has its target's offset in the upper bits.
enum { LEAST_PART_OFFSET = 64, OFFSET_SHIFT = 8, LARGEST_OFFSET = (1 << 23) - 1 };

struct arrival {
    uint32_t block, offset;
    uint32_t end; // of the part that is in use, or OFFSET_UNKNOWN
    uint32_t layout : 30, is_array : 1, is_range : 1; // a range has nothing before `offset`
};

struct queue {
    VECTOR(struct arrival) list;
    size_t done;
};

struct walk {
    struct holder_graph *graph;
    struct edges *edges;
    const struct types *types;
    const struct places *places;
    struct module_names *names;
    struct layouts *layouts;
    uint8_t *strongest; // by block: 1 + the weakness of the edge that reached it first, or 0
    uint32_t elements; // the label of a guess
    uint64_t *reached_at_start; // the set of the blocks to whose start that edge points
    struct queue queues[ORIGINS][TRUSTS];
};

// Shapes are the layouts, followed by the classes of which only the name is known.
static void add_shapes(struct walk *walk)
{
    struct layouts *layouts = walk->layouts;
    vector_for_each(layout, &layouts->list)
        vector_push(&walk->graph->shapes, (struct shape){layout->name, layout->kind != LAYOUT_OPAQUE,
                                                         layout->kind == LAYOUT_STRUCT});
    vector_for_each(name, &walk->types->names.strings)
        vector_push(
            &walk->graph->shapes,
            (struct shape){string_pool_add(&layouts->steps->names, *name, SIZE_MAX), .can_recur = true});
    const struct script_graph *scripts = walk->graph->scripts;
    for (size_t type = scripts ? scripts->first_type : SIZE_MAX; type < walk->types->names.strings.count;
         type++) {
        struct shape *shape = &walk->graph->shapes.items[layouts->list.count + type];
        shape->has_members = shape->needs_same_label = true;
    }
}

static uint32_t shape_of_class(const struct walk *walk, uint32_t class)
{
    uint32_t layout = walk->names->class_layouts[class];
    return layout ? layout : (uint32_t)walk->layouts->list.count + class;
}

// A structure with pointers is aligned, so the low bits of such a pointer say that it leads to something
// else.
static bool is_tagged(const struct walk *walk, const struct edge *edge, struct field field)
{
    const struct layout *layout = &walk->layouts->list.items[field.target];
    return field.kind == LAYOUT_POINTER && layout->kind == LAYOUT_STRUCT && layout->size % WORD_SIZE == 0 &&
           edge->target_offset % WORD_SIZE && edge->target_offset != OFFSET_UNKNOWN;
}

static enum trust trust_in(const struct walk *walk, const struct edge *edge, struct field field)
{
    const struct layout *layout = &walk->layouts->list.items[field.target];
    uint64_t size = walk->types->blocks[edge->target].size;
    bool is_to_array = field.kind >= LAYOUT_ARRAY_POINTER, is_known = edge->target_offset != OFFSET_UNKNOWN;
    // Only an array's end is worth pointing to.
    if (field.kind == LAYOUT_OPAQUE || (is_known && edge->target_offset >= size && !is_to_array))
        return GUESSED;
    if ((layout->kind == LAYOUT_OPAQUE && layout->size < WORD_SIZE) || !is_known ||
        (is_to_array && layout->size > size))
        return TO_UNTYPED;
    return edge->target_offset && field.kind < LAYOUT_RANGE_POINTER ? TO_TYPED_INSIDE : TO_TYPED_START;
}

// `end` is where a range ends, or OFFSET_UNKNOWN.
static void follow(struct walk *walk, struct edge *edge, enum origin origin, struct field field, uint32_t end)
{
    if (is_tagged(walk, edge, field))
        field.target = 0;
    enum trust trust = trust_in(walk, edge, field);
    uint32_t class = walk->types->of_block[edge->target], offset = edge->target_offset;
    bool is_end = field.kind == LAYOUT_END_POINTER;
    // A container's own pointers hold its storage, wherever they point.
    uint32_t depth =
        offset == OFFSET_UNKNOWN || field.kind >= LAYOUT_ARRAY_POINTER ? 0 : MINIMUM(offset, LARGEST_OFFSET);
    if (!walk->strongest[edge->target])
        vector_push(&walk->queues[origin][trust + (trust >= TO_UNTYPED && depth >= LEAST_PART_OFFSET)].list,
                    (struct arrival){edge->target, is_end ? 0 : offset, is_end ? offset : end,
                                     trust == GUESSED || offset == OFFSET_UNKNOWN ? 0 : field.target,
                                     field.kind >= LAYOUT_ARRAY_POINTER, field.kind == LAYOUT_RANGE_POINTER});
    // Without a type, the class is all that tells one step from the next.
    if (class && !field.target && !walk->names->class_layouts[class] &&
        !script_is_claimed(walk->graph->scripts, edge->target))
        field.label = steps_add(walk->layouts->steps, field.label,
                                walk->graph->shapes.items[shape_of_class(walk, class)].name);
    edge->label = field.label;
    edge->weakness = depth << OFFSET_SHIFT | (2 * origin + (trust == GUESSED));
}

static void follow_script(struct walk *walk, struct edge *edge, enum origin origin)
{
    static const enum origin origins[] = {
        [HOLD_STRONG] = FROM_SCRIPT, [HOLD_LOCAL] = FROM_SCRIPT_LOCAL, [HOLD_INDIRECT] = FROM_SCRIPT_INDIRECT,
        [HOLD_OWNED] = FROM_STATIC,  [HOLD_GUESS] = FROM_STATIC,       [HOLD_LAST] = FROM_INTERPRETER};
    enum hold hold = edge->weakness;
    edge->target_offset = 0;
    follow(walk, edge, MAXIMUM(origin, origins[hold]),
           (struct field){edge->label, .kind = hold == HOLD_GUESS ? LAYOUT_OPAQUE : LAYOUT_POINTER},
           OFFSET_UNKNOWN);
}

static void visit_script(struct walk *walk, uint32_t block, enum origin origin)
{
    walk->graph->shape_of[block] = (uint32_t)walk->layouts->list.count + walk->types->of_block[block];
    for (uint32_t i = walk->edges->first.items[block]; i < walk->edges->first.items[block + 1]; i++)
        follow_script(walk, &walk->edges->list.items[i], origin);
}

static void add_script_root(struct walk *walk, struct script_edge root, enum origin origin)
{
    struct edges *edges = walk->edges;
    vector_push(&edges->list, (struct edge){root.target, {root.label}, {root.hold}});
    follow_script(walk, vector_last(&edges->list), origin);
    *vector_last(&edges->first) = (uint32_t)edges->list.count;
    walk->graph->edges = edges->list.items;
}

static void add_script_roots(struct walk *walk, enum origin origin)
{
    const struct script_graph *scripts = walk->graph->scripts;
    for (size_t i = 0; origin == FROM_SCRIPT && i < scripts->roots.count; i++)
        add_script_root(walk, scripts->roots.items[i], origin);
    for (uint32_t block = 0; origin == FROM_NOTHING && block < walk->graph->root; block++) {
        uint32_t label = scripts->unheld[scripts->flags[block] >> SCRIPT_RUNTIME_SHIFT];
        if (label && !walk->strongest[block] && scripts->flags[block] & SCRIPT_HELD)
            add_script_root(walk, (struct script_edge){SCRIPT_ROOT, block, label}, origin);
    }
}

// C does not say whether a pointer leads to one object or to many. A block that is only somewhat larger than
// its type more likely has a header of that type.
static bool looks_like_array(const struct walk *walk, struct arrival arrival)
{
    enum { MALLOC_ROUNDING = 16, MANY = 8 };
    const struct layout *layout = &walk->layouts->list.items[arrival.layout];
    uint64_t size = walk->types->blocks[arrival.block].size;
    if (!layout->size || layout->kind == LAYOUT_OPAQUE || layouts_is_open(walk->layouts, arrival.layout))
        return false;
    if (arrival.is_array || layout->kind == LAYOUT_POINTER)
        return true;
    return !arrival.offset && size >= 2 * layout->size && size > layout->size + MALLOC_ROUNDING &&
           (size % layout->size < MALLOC_ROUNDING || size / layout->size >= MANY);
}

static void visit(struct walk *walk, struct arrival arrival, enum origin origin)
{
    struct layouts *layouts = walk->layouts;
    uint32_t class = walk->types->of_block[arrival.block], shape = arrival.layout;
    bool is_array = looks_like_array(walk, arrival);
    // An array's first element may have a vtable too.
    if (class && !(is_array && (arrival.is_array || walk->names->class_layouts[class] == arrival.layout))) {
        if (walk->names->class_layouts[class] || !arrival.layout) {
            shape = shape_of_class(walk, class);
            arrival = (struct arrival){arrival.block, 0, OFFSET_UNKNOWN, walk->names->class_layouts[class]};
        }
        is_array = false;
    }
    if (shape)
        walk->graph->shape_of[arrival.block] = shape;
    uint64_t size = layouts->list.items[arrival.layout].size;
    bool is_open = layouts_is_open(layouts, arrival.layout);
    bool is_opaque = layouts->list.items[arrival.layout].kind == LAYOUT_OPAQUE;
    const uint32_t *first = walk->edges->first.items + arrival.block;
    for (uint32_t i = first[0]; i < first[1]; i++) {
        struct edge *edge = &walk->edges->list.items[i];
        uint64_t offset = (uint64_t)edge->offset - arrival.offset;
        if (is_array)
            offset = (edge->offset + size - arrival.offset % size) % size;
        bool is_inside = !is_opaque && edge->offset < arrival.end &&
                         (offset < size || ((is_open || !size) && edge->offset >= arrival.offset));
        struct field field = is_inside && (!arrival.is_range || edge->offset >= arrival.offset)
                                 ? layouts_field(layouts, arrival.layout, offset, is_array)
                                 : (struct field){walk->elements};
        // A list's links make no step, even where the last one leads to a node of another type.
        if (field.target == arrival.layout && is_tagged(walk, edge, field))
            field.label = NO_STEPS;
        uint32_t end = OFFSET_UNKNOWN;
        for (uint32_t j = 1; field.end_distance && i + j < first[1] &&
                             edge[j].offset - edge->offset <= field.end_distance && j <= MOST_END_DISTANCE;
             j++) {
            if (edge[j].target == edge->target && edge[j].offset - edge->offset == field.end_distance)
                end = edge[j].target_offset;
        }
        follow(walk, edge, origin, field, end);
    }
}

static enum origin describe_unnamed(struct walk *walk, const struct root_pointer *root, struct field *field)
{
    static const char *const names[] = {[ROOT_MEMORY] = "[other memory]",
                                        [ROOT_KERNEL] = "[kernel]",
                                        [ROOT_STACK] = "[stack]",
                                        [ROOT_REGISTER] = "[register]"};
    bool has_address = root->kind == ROOT_MEMORY || root->kind == ROOT_STACK;
    const struct loaded_module *module = has_address ? places_module(walk->places, root->where) : NULL;
    bool is_thread_local = has_address && ranges_contain(&walk->places->thread_areas, root->where);
    AUTO_FREE char *name = module ? must_asprintf("[static data of %s]", path_file_name(module->path))
                                  : must_strdup(is_thread_local ? "[thread-local data]" : names[root->kind]);
    *field = (struct field){steps_add_text(walk->layouts->steps, NO_STEPS, name)};
    return module ? FROM_STATIC : root->kind >= ROOT_STACK ? FROM_STACK : FROM_MEMORY;
}

static enum origin describe_root(struct walk *walk, const struct root_pointer *root, struct field *field)
{
    static const enum origin origins[] = {[VARIABLE_FRAME] = FROM_STACK,
                                          [VARIABLE_LOCAL] = FROM_LOCAL,
                                          [VARIABLE_SYMBOL] = FROM_STATIC,
                                          [VARIABLE_STATIC] = FROM_STATIC};
    struct steps *steps = walk->layouts->steps;
    struct range range;
    const struct named_variable *variable = root->kind == ROOT_MEMORY || root->kind == ROOT_STACK
                                                ? module_names_find(walk->names, root->where, &range)
                                                : NULL;
    if (!variable)
        return describe_unnamed(walk, root, field);
    *field = layouts_field(walk->layouts, variable->layout, root->where - range.start, false);
    if (variable->kind == VARIABLE_SYMBOL && range.end - range.start > WORD_SIZE)
        field->label = steps_add(steps, NO_STEPS, steps->elements);
    field->label = steps_join(steps, variable->label, field->label);
    // A guess in a frame's variable, such as a buffer, is as likely to be stale as any other word there.
    return variable->kind == VARIABLE_LOCAL && field->kind == LAYOUT_OPAQUE ? FROM_STACK
                                                                            : origins[variable->kind];
}

// Returns what to add to FROM_LOCAL for each root. The roots in a stack are in order of address.
static uint8_t *rank_frames(struct walk *walk)
{
    const struct edges *edges = walk->edges;
    const struct steps *steps = walk->layouts->steps;
    uint8_t *ranks = must_calloc(edges->roots.count + 1, 1);
    AUTO_FREE range_list stacks = {0};
    vector_for_each(stack, &walk->places->stacks)
        vector_push(&stacks, (struct range){stack->registers.sp - MACHINE_RED_ZONE,
                                            stack->registers.sp + stack->size, stack->is_main});
    ranges_sort(&stacks);
    const struct range *current = NULL;
    uint32_t function = NO_STEPS, rank = 0;
    for (size_t i = edges->roots.count; i-- > 0;) {
        const struct root_pointer *root = &edges->roots.items[i];
        const struct range *stack = root->kind == ROOT_STACK ? ranges_find(&stacks, root->where) : NULL;
        struct field field;
        if (!stack || describe_root(walk, root, &field) != FROM_LOCAL)
            continue;
        while (steps->list.items[field.label].parent != NO_STEPS)
            field.label = steps->list.items[field.label].parent;
        rank = stack != current ? 0 : MINIMUM(rank + (field.label != function), RANKED_FRAMES - 1);
        ranks[i] = (uint8_t)(stack->value ? rank : RANKED_FRAMES + rank);
        current = stack;
        function = field.label;
    }
    return ranks;
}

static int larger_type_first(const void *first, const void *second, void *context)
{
    const struct layouts *layouts = context;
    const struct arrival *a = first, *b = second;
    uint64_t a_size = layouts->list.items[a->layout].size, b_size = layouts->list.items[b->layout].size;
    return (a_size < b_size) - (a_size > b_size);
}

static void add_root_node(struct walk *walk)
{
    struct edges *edges = walk->edges;
    AUTO_FREE uint8_t *ranks = rank_frames(walk);
    edges_start(edges, walk->graph->root);
    vector_for_each(root, &edges->roots) {
        struct field field;
        enum origin origin = describe_root(walk, root, &field) + ranks[root - edges->roots.items];
        if (root->kind == ROOT_MEMORY && walk->graph->scripts &&
            ranges_contain(&walk->graph->scripts->last_roots, root->where))
            origin = FROM_INTERPRETER;
        vector_push(&edges->list, (struct edge){root->target, .target_offset = root->target_offset});
        uint32_t end = OFFSET_UNKNOWN;
        for (const struct root_pointer *later = root + 1;
             later <= vector_last(&edges->roots) && later->where - root->where - 1 < field.end_distance;
             later++) {
            if (later->target == root->target && later->where - root->where == field.end_distance)
                end = later->target_offset;
        }
        follow(walk, vector_last(&edges->list), origin, field, end);
    }
    edges_start(edges, walk->graph->root + 1);
    // Of several objects in one block, the largest is the likeliest to lead to the others.
    struct queue *inside = &walk->queues[FROM_STATIC][TO_TYPED_INSIDE];
    if (inside->list.count)
        qsort_r(inside->list.items, inside->list.count, sizeof(struct arrival), larger_type_first,
                walk->layouts);
}

static bool take_next(struct queue *queue, struct arrival *arrival)
{
    enum { WORTH_MOVING = 1024 };
    if (queue->done == queue->list.count)
        return false;
    *arrival = queue->list.items[queue->done++];
    if (queue->done >= WORTH_MOVING && 2 * queue->done >= queue->list.count) {
        queue->list.count -= queue->done;
        memmove(queue->list.items, queue->list.items + queue->done, queue->list.count * sizeof *arrival);
        queue->done = 0;
    }
    return true;
}

static void spread(struct walk *walk, enum origin origin)
{
    struct lookahead lookahead = {0};
    for (enum trust trust = 0; trust < TRUSTS;) {
        struct arrival arrival;
        if (!take_next(&walk->queues[origin][trust], &arrival)) {
            trust++;
        } else if (!walk->strongest[arrival.block]) {
            walk->strongest[arrival.block] = (uint8_t)(1 + 2 * origin + (trust >= GUESSED));
            if (!arrival.offset)
                node_set_add(walk->reached_at_start, arrival.block);
            uint32_t later = look_ahead(&lookahead, walk->graph, arrival.block);
            machine_prefetch(&walk->types->blocks[later]);
            machine_prefetch(&walk->types->of_block[later]);
            machine_prefetch(&walk->strongest[later]);
            machine_prefetch(&walk->graph->shape_of[later]);
            if (script_is_claimed(walk->graph->scripts, arrival.block))
                visit_script(walk, arrival.block, origin);
            else
                visit(walk, arrival, MAXIMUM(origin, FROM_STATIC));
            trust = 0;
        }
    }
    for (enum trust trust = 0; trust < TRUSTS; trust++)
        vector_deinit(&walk->queues[origin][trust].list);
}

static bool is_to_part(const struct walk *walk, uint32_t block, uint32_t offset)
{
    if (offset < LEAST_PART_OFFSET || !node_set_has(walk->reached_at_start, block))
        return false;
    uint32_t shape = walk->graph->shape_of[block];
    // The size of a class without debug data is that of its block.
    return shape < walk->layouts->list.count && offset >= walk->layouts->list.items[shape].size;
}

static void drop_weaker_edges(struct walk *walk)
{
    const uint32_t *first = walk->edges->first.items;
    for (uint32_t node = 0; node <= walk->graph->root; node++) {
        bool is_reached = node == walk->graph->root || walk->strongest[node];
        for (uint32_t i = first[node]; i < first[node + 1]; i++) {
            struct edge *edge = &walk->edges->list.items[i];
            uint32_t offset = edge->weakness >> OFFSET_SHIFT;
            edge->weakness %= 1 << OFFSET_SHIFT;
            edge->label = is_reached ? edge->label : NO_STEPS;
            if (!is_reached || edge->weakness >= walk->strongest[edge->target] ||
                is_to_part(walk, edge->target, offset))
                edge->weakness = EDGE_DROPPED;
        }
    }
}

// Returns the set of the blocks that a static variable holds, other than as the elements of a container. A
// variable without a type looks like a container either way.
static uint64_t *central_blocks(const struct walk *walk)
{
    const struct steps *steps = walk->layouts->steps;
    uint64_t *central = node_set(walk->graph);
    for_each_held(edge, walk->graph, walk->graph->root) {
        uint32_t label = edge->label;
        while (label != NO_STEPS && steps->list.items[label].name != steps->elements)
            label = steps->list.items[label].parent;
        if (edge->weakness / 2 == FROM_STATIC && (label == NO_STEPS || edge->weakness % 2))
            node_set_add(central, edge->target);
    }
    return central;
}

void native_walk(struct holder_graph *graph, struct edges *edges, const struct types *types,
                 const struct places *places, struct module_names *names)
{
    AUTO_FREE uint8_t *strongest = must_calloc((size_t)types->count + 1, 1);
    struct walk walk = {
        graph, edges,           types,     places,
        names, &names->layouts, strongest, steps_add_text(names->layouts.steps, NO_STEPS, STEP_ELEMENTS)};
    graph->root = types->count;
    graph->shape_of = node_array(graph);
    AUTO_FREE uint64_t *reached_at_start = walk.reached_at_start = node_set(graph);
    vector_reserve(&edges->list, edges->list.count + edges->roots.count);
    add_shapes(&walk);
    add_root_node(&walk);
    graph->first = edges->first.items;
    graph->edges = edges->list.items;
    for (enum origin origin = 0; origin < ORIGINS; origin++) {
        if (graph->scripts)
            add_script_roots(&walk, origin);
        spread(&walk, origin);
    }
    drop_weaker_edges(&walk);
    AUTO_FREE uint64_t *central = central_blocks(&walk);
    references_drop(graph, edges->list.items, types, central);
}
