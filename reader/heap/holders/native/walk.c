#include "reader/heap/holders/native/walk.h"

#include "reader/heap/holders/native/references.h"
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

// Until a block has a node, its item of `node_of` is 0, or this + the number of the first queue that has it.
enum { IS_QUEUED = 1U << 31 };

// The next few arrivals are unpacked, so that what they need is fetched in time.
enum { WINDOW = 16 };

struct queue {
    struct packed_queue packed;
    struct arrival window[WINDOW];
    uint32_t done, unpacked;
};

struct walk {
    struct holder_graph *graph;
    const struct graph *scanned;
    const struct groups *groups;
    const struct types *types;
    const struct places *places;
    struct module_names *names;
    struct layouts *layouts;
    uint32_t elements; // the label of a guess
    uint8_t *strongest; // by node: the weakness of the edge that reached it first
    uint64_t *reached_at_start; // the set of the nodes to whose start that edge points
    // The edges that may hold, which still lead to blocks. The root's are apart, since it gets some last.
    struct edge_lists root_edges, edges;
    struct queue queues[ORIGINS][TRUSTS];
};

static void push_arrival(struct packed_queue *queue, struct arrival arrival)
{
    uint32_t type = (uint32_t)arrival.layout << 2 | (uint32_t)arrival.is_array << 1 | arrival.is_range;
    packed_queue_push(queue, (struct four){{arrival.block, arrival.end + 1, type, zigzag32(arrival.offset)}});
}

static bool take_arrival(struct packed_queue *queue, struct arrival *arrival)
{
    struct four four;
    if (!packed_queue_take(queue, &four))
        return false;
    uint32_t type = four.numbers[2];
    *arrival = (struct arrival){four.numbers[0],     unzigzag32(four.numbers[3]),
                                four.numbers[1] - 1, type >> 2,
                                type >> 1 & 1,       type & 1};
    return true;
}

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
    uint64_t size = group_of(walk->groups, edge->target)->size;
    bool is_to_array = field.kind >= LAYOUT_ARRAY_POINTER, is_known = edge->target_offset != OFFSET_UNKNOWN;
    // Only an array's end is worth pointing to.
    if (field.kind == LAYOUT_OPAQUE || (is_known && edge->target_offset >= size && !is_to_array))
        return GUESSED;
    if ((layout->kind == LAYOUT_OPAQUE && layout->size < WORD_SIZE) || !is_known ||
        (is_to_array && layout->size > size))
        return TO_UNTYPED;
    return edge->target_offset && field.kind < LAYOUT_RANGE_POINTER ? TO_TYPED_INSIDE : TO_TYPED_START;
}

static void prefetch_block(const struct walk *walk, uint32_t block)
{
    machine_prefetch(&walk->groups->of_block[block]);
    machine_prefetch(&walk->graph->node_of[block]);
}

// Only the first arrival at a block counts. Those from the root may yet be sorted.
static void queue_arrival(struct walk *walk, uint32_t from, enum origin origin, enum trust trust,
                          struct arrival arrival)
{
    uint32_t *node = &walk->graph->node_of[arrival.block], queued = IS_QUEUED + origin * TRUSTS + trust;
    if (!*node || queued < *node)
        *node = queued;
    else if (from != ROOT_NODE || *node < IS_QUEUED)
        return;
    push_arrival(&walk->queues[origin][trust].packed, arrival);
}

// `end` is where a range ends, or OFFSET_UNKNOWN.
static void follow(struct walk *walk, uint32_t from, const struct edge *edge, enum origin origin,
                   struct field field, uint32_t end)
{
    if (is_tagged(walk, edge, field))
        field.target = 0;
    enum trust trust = trust_in(walk, edge, field);
    uint32_t class = group_of(walk->groups, edge->target)->type, offset = edge->target_offset;
    bool is_end = field.kind == LAYOUT_END_POINTER;
    // A container's own pointers hold its storage, wherever they point.
    uint32_t depth =
        offset == OFFSET_UNKNOWN || field.kind >= LAYOUT_ARRAY_POINTER ? 0 : MINIMUM(offset, LARGEST_OFFSET);
    depth = depth < LEAST_PART_OFFSET ? 0 : depth;
    queue_arrival(walk, from, origin, trust + (trust >= TO_UNTYPED && depth),
                  (struct arrival){edge->target, is_end ? 0 : offset, is_end ? offset : end,
                                   trust == GUESSED || offset == OFFSET_UNKNOWN ? 0 : field.target,
                                   field.kind >= LAYOUT_ARRAY_POINTER, field.kind == LAYOUT_RANGE_POINTER});
    // Without a type, the class is all that tells one step from the next.
    if (class && !field.target && !walk->names->class_layouts[class] &&
        !script_is_claimed(walk->graph->scripts, edge->target))
        field.label = steps_add(walk->layouts->steps, field.label,
                                walk->graph->shapes.items[shape_of_class(walk, class)].name);
    uint32_t weakness = 2 * origin + (trust == GUESSED), node = walk->graph->node_of[edge->target];
    if (node >= IS_QUEUED || weakness <= walk->strongest[node])
        edge_lists_add(from == ROOT_NODE ? &walk->root_edges : &walk->edges, from,
                       (struct edge){edge->target, walk->scanned->holders ? edge->offset : 0, field.label,
                                     .weakness = depth << OFFSET_SHIFT | weakness});
}

static void follow_script(struct walk *walk, uint32_t from, const struct edge *edge, enum origin origin)
{
    static const enum origin origins[] = {
        [HOLD_STRONG] = FROM_SCRIPT, [HOLD_LOCAL] = FROM_SCRIPT_LOCAL, [HOLD_INDIRECT] = FROM_SCRIPT_INDIRECT,
        [HOLD_OWNED] = FROM_STATIC,  [HOLD_GUESS] = FROM_STATIC,       [HOLD_LAST] = FROM_INTERPRETER};
    enum hold hold = edge->weakness;
    uint32_t label = walk->graph->scripts->labels[edge->label];
    follow(walk, from, &(struct edge){edge->target}, MAXIMUM(origin, origins[hold]),
           (struct field){label, .kind = hold == HOLD_GUESS ? LAYOUT_OPAQUE : LAYOUT_POINTER},
           OFFSET_UNKNOWN);
}

static void visit_script(struct walk *walk, uint32_t node, uint32_t block, enum origin origin)
{
    walk->graph->shape_of[node] = (uint32_t)walk->layouts->list.count + group_of(walk->groups, block)->type;
    struct edge_cursor edges = edges_of(&walk->graph->scripts->edges, block), ahead = edges_ahead(edges);
    for_each_edge(edge, edges) {
        prefetch_block(walk, edges_next_target(&ahead));
        follow_script(walk, node, edge, origin);
    }
}

static void add_script_roots(struct walk *walk, enum origin origin)
{
    const struct script_graph *scripts = walk->graph->scripts;
    if (origin == FROM_SCRIPT) {
        for_each_edge(edge, edges_of(&scripts->roots, 0))
            follow_script(walk, ROOT_NODE, edge, origin);
    }
    for (uint32_t block = 0; origin == FROM_NOTHING && block < walk->graph->block_count; block++) {
        uint32_t label = scripts->unheld[scripts->flags[block] >> SCRIPT_RUNTIME_SHIFT];
        if (label && !walk->graph->node_of[block] && scripts->flags[block] & SCRIPT_HELD)
            follow_script(walk, ROOT_NODE, &(struct edge){block, .label = label}, origin);
    }
}

// C does not say whether a pointer leads to one object or to many. A block that is only somewhat larger than
// its type more likely has a header of that type.
static bool looks_like_array(const struct walk *walk, struct arrival arrival)
{
    enum { MALLOC_ROUNDING = 16, MANY = 8 };
    const struct layout *layout = &walk->layouts->list.items[arrival.layout];
    uint64_t size = group_of(walk->groups, arrival.block)->size;
    if (!layout->size || layout->kind == LAYOUT_OPAQUE || layouts_is_open(walk->layouts, arrival.layout))
        return false;
    if (arrival.is_array || layout->kind == LAYOUT_POINTER)
        return true;
    return !arrival.offset && size >= 2 * layout->size && size > layout->size + MALLOC_ROUNDING &&
           (size % layout->size < MALLOC_ROUNDING || size / layout->size >= MANY);
}

// Returns where the range ends that starts with this pointer, or OFFSET_UNKNOWN.
static uint32_t end_of_range(const struct edge *start, struct edge_cursor later, uint32_t distance)
{
    struct edge edge;
    uint32_t end = OFFSET_UNKNOWN;
    for (uint32_t count = 0; distance && count < MOST_END_DISTANCE && edges_next(&later, &edge) &&
                             edge.offset - start->offset <= distance;
         count++) {
        if (edge.target == start->target && edge.offset - start->offset == distance)
            end = edge.target_offset;
    }
    return end;
}

static void visit(struct walk *walk, uint32_t node, struct arrival arrival, enum origin origin)
{
    struct layouts *layouts = walk->layouts;
    uint32_t class = group_of(walk->groups, arrival.block)->type, shape = arrival.layout;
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
        walk->graph->shape_of[node] = shape;
    uint64_t size = layouts->list.items[arrival.layout].size;
    bool is_open = layouts_is_open(layouts, arrival.layout);
    bool is_opaque = layouts->list.items[arrival.layout].kind == LAYOUT_OPAQUE;
    struct edge_cursor pointers = graph_pointers(walk->scanned, arrival.block), ahead = edges_ahead(pointers);
    for (struct edge pointer, *edge = &pointer; edges_next(&pointers, edge);) {
        prefetch_block(walk, edges_next_target(&ahead));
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
        follow(walk, node, edge, origin, field, end_of_range(edge, pointers, field.end_distance));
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
    const struct graph *scanned = walk->scanned;
    const struct steps *steps = walk->layouts->steps;
    uint8_t *ranks = must_calloc(scanned->roots.count + 1, 1);
    AUTO_FREE range_list stacks = {0};
    vector_for_each(stack, &walk->places->stacks)
        vector_push(&stacks, (struct range){stack->registers.sp - MACHINE_RED_ZONE,
                                            stack->registers.sp + stack->size, stack->is_main});
    ranges_sort(&stacks);
    const struct range *current = NULL;
    uint32_t function = NO_STEPS, rank = 0;
    for (size_t i = scanned->roots.count; i-- > 0;) {
        const struct root_pointer *root = &scanned->roots.items[i];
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

// Of several objects in one block, the largest is the likeliest to lead to the others.
static void sort_by_type(struct walk *walk, struct packed_queue *queue)
{
    AUTO_FREE VECTOR(struct arrival) sorted = {0};
    for (struct arrival arrival; take_arrival(queue, &arrival);)
        vector_push(&sorted, arrival);
    if (sorted.count)
        qsort_r(sorted.items, sorted.count, sizeof *sorted.items, larger_type_first, walk->layouts);
    vector_for_each(arrival, &sorted)
        push_arrival(queue, *arrival);
}

static void follow_roots(struct walk *walk)
{
    const struct graph *scanned = walk->scanned;
    AUTO_FREE uint8_t *ranks = rank_frames(walk);
    vector_for_each(root, &scanned->roots) {
        struct field field;
        uint32_t number = (uint32_t)(root - scanned->roots.items);
        enum origin origin = describe_root(walk, root, &field) + ranks[number];
        if (root->kind == ROOT_MEMORY && walk->graph->scripts &&
            ranges_contain(&walk->graph->scripts->last_roots, root->where))
            origin = FROM_INTERPRETER;
        uint32_t end = OFFSET_UNKNOWN;
        for (const struct root_pointer *later = root + 1;
             later <= vector_last(&scanned->roots) && later->where - root->where - 1 < field.end_distance;
             later++) {
            if (later->target == root->target && later->where - root->where == field.end_distance)
                end = later->target_offset;
        }
        follow(walk, ROOT_NODE,
               &(struct edge){root->target, number + 1, .target_offset = root->target_offset}, origin, field,
               end);
    }
    sort_by_type(walk, &walk->queues[FROM_STATIC][TO_TYPED_INSIDE].packed);
}

static const struct edge_lists *lists_of(const struct walk *walk, uint32_t block)
{
    return script_is_claimed(walk->graph->scripts, block) ? &walk->graph->scripts->edges
                                                          : &walk->scanned->pointers;
}

static bool take_next(struct walk *walk, struct queue *queue, struct arrival *arrival)
{
    const struct script_graph *scripts = walk->graph->scripts;
    for (struct arrival *fresh;
         queue->unpacked - queue->done < WINDOW &&
         take_arrival(&queue->packed, fresh = &queue->window[queue->unpacked % WINDOW]);
         queue->unpacked++) {
        prefetch_block(walk, fresh->block);
        edge_lists_prefetch_start(scripts ? &scripts->edges : &walk->scanned->pointers, fresh->block);
        if (scripts)
            machine_prefetch(&scripts->flags[fresh->block]);
    }
    if (queue->unpacked - queue->done == WINDOW) {
        uint32_t later = queue->window[(queue->done + 2 * WINDOW / 3) % WINDOW].block;
        uint32_t sooner = queue->window[(queue->done + WINDOW / 3) % WINDOW].block;
        edge_lists_prefetch(lists_of(walk, later), later);
        for_each_edge(edge, edges_if_few(edges_of(lists_of(walk, sooner), sooner)))
            prefetch_block(walk, edge->target);
    }
    if (queue->done == queue->unpacked)
        return false;
    *arrival = queue->window[queue->done++ % WINDOW];
    return true;
}

static void spread(struct walk *walk, enum origin origin)
{
    struct holder_graph *graph = walk->graph;
    struct lookahead lookahead = {0};
    for (enum trust trust = 0; trust < TRUSTS;) {
        struct arrival arrival;
        struct queue *queue = &walk->queues[origin][trust];
        if (!take_next(walk, queue, &arrival)) {
            trust++;
        } else if (graph->node_of[arrival.block] >= IS_QUEUED) {
            uint32_t node = graph->node_of[arrival.block] = graph->count++;
            walk->strongest[node] = (uint8_t)(2 * origin + (trust >= GUESSED));
            if (!arrival.offset)
                node_set_add(walk->reached_at_start, node);
            if (queue->unpacked - queue->done < WINDOW - 1)
                prefetch_block(walk, look_ahead(&lookahead, walk->scanned, arrival.block));
            if (script_is_claimed(graph->scripts, arrival.block))
                visit_script(walk, node, arrival.block, origin);
            else
                visit(walk, node, arrival, MAXIMUM(origin, FROM_STATIC));
            trust = 0;
        }
    }
    for (enum trust trust = 0; trust < TRUSTS; trust++)
        packed_queue_deinit(&walk->queues[origin][trust].packed);
}

static bool is_to_part(const struct walk *walk, uint32_t node, uint32_t offset)
{
    if (!offset || !node_set_has(walk->reached_at_start, node))
        return false;
    uint32_t shape = walk->graph->shape_of[node];
    // The size of a class without debug data is that of its block.
    return shape < walk->layouts->list.count && offset >= walk->layouts->list.items[shape].size;
}

// A static variable holds a central block, other than as the element of a container. A variable without a
// type looks like a container either way.
static bool is_to_central(const struct walk *walk, uint32_t label, uint32_t weakness)
{
    const struct steps *steps = walk->layouts->steps;
    while (label != NO_STEPS && steps->list.items[label].name != steps->elements)
        label = steps->list.items[label].parent;
    return weakness / 2 == FROM_STATIC && (label == NO_STEPS || weakness % 2);
}

static void prefetch_targets(const struct walk *walk, uint32_t node)
{
    for_each_edge(edge, edges_if_few(edges_of(&walk->edges, node)))
        machine_prefetch(&walk->graph->node_of[edge->target]);
}

// Gives the graph the edges that no stronger one beats, and returns the set of the central nodes.
static uint64_t *keep_strongest(struct walk *walk)
{
    struct holder_graph *graph = walk->graph;
    uint64_t *central = node_set(graph);
    edge_lists_end(&walk->root_edges, 1);
    edge_lists_end(&walk->edges, graph->count);
    edge_lists_init(&graph->edges, graph->count);
    for (uint32_t node = 0; node < graph->count; node++) {
        prefetch_targets(walk, MINIMUM(node + WINDOW, graph->count - 1));
        struct edge_cursor edges = edges_of(node == ROOT_NODE ? &walk->root_edges : &walk->edges, node);
        struct edge_cursor ahead = edges_ahead(edges);
        for_each_edge(edge, edges) {
            machine_prefetch(&graph->node_of[edges_next_target(&ahead)]);
            uint32_t weakness = edge->weakness % (1 << OFFSET_SHIFT), target = graph->node_of[edge->target];
            if (weakness > walk->strongest[target] ||
                is_to_part(walk, target, edge->weakness >> OFFSET_SHIFT))
                continue;
            if (node == ROOT_NODE && is_to_central(walk, edge->label, weakness))
                node_set_add(central, target);
            edge_lists_add(&graph->edges, node, (struct edge){target, edge->offset, edge->label});
        }
    }
    edge_lists_end(&graph->edges, graph->count);
    return central;
}

static void walk_deinit(struct walk *walk)
{
    free(walk->strongest);
    free(walk->reached_at_start);
    edge_lists_deinit(&walk->root_edges);
    edge_lists_deinit(&walk->edges);
}

void native_walk(struct holder_graph *graph, struct graph *scanned, struct script_graph *scripts,
                 const struct groups *groups, const struct types *types, const struct places *places,
                 struct module_names *names)
{
    struct walk walk = {
        graph,  scanned, groups,          types,
        places, names,   &names->layouts, steps_add_text(names->layouts.steps, NO_STEPS, STEP_ELEMENTS)};
    // There is room for a node for each block, but only the root is there at first.
    *graph = (struct holder_graph){scanned->count + 1, .block_count = scanned->count, .scripts = scripts};
    graph->shape_of = node_array(graph);
    graph->node_of = node_array(graph);
    walk.strongest = must_calloc(graph->count, sizeof *walk.strongest);
    walk.reached_at_start = node_set(graph);
    edge_lists_init(&walk.root_edges, 1);
    edge_lists_init(&walk.edges, graph->count);
    graph->count = 1;
    add_shapes(&walk);
    follow_roots(&walk);
    for (enum origin origin = 0; origin < ORIGINS; origin++) {
        if (scripts)
            add_script_roots(&walk, origin);
        spread(&walk, origin);
    }
    graph_drop_pointers(scanned, NULL, NULL);
    if (scripts)
        script_graph_drop_edges(scripts);
    AUTO_FREE uint64_t *central = keep_strongest(&walk);
    walk_deinit(&walk);
    references_drop(graph, groups, central);
}
