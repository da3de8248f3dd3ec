#include "reader/heap/holders/native/containers.h"

#include "share/util/text.h"

enum { POINTER_SIZE = sizeof(uint64_t) };

static const struct container containers[] = {
    // Both C++ libraries. The later words of a vector or deque may point to the start of the next block.
    {"vector<", CONTAINER_ARRAY},
    {"deque<", CONTAINER_DEQUE},
    {"weak_ptr<", CONTAINER_WEAK},
    // libstdc++
    {"_Rb_tree_iterator<", CONTAINER_NODES, 0, 4 * POINTER_SIZE},
    {"_Rb_tree_const_iterator<", CONTAINER_NODES, 0, 4 * POINTER_SIZE},
    {"_List_iterator<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"_List_const_iterator<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"_Node_iterator_base<", CONTAINER_NODES, 0, POINTER_SIZE},
    {"_Rb_tree<", CONTAINER_NODES, 1, 4 * POINTER_SIZE},
    {"_List_base<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"_Fwd_list_base<", CONTAINER_NODES, 0, POINTER_SIZE},
    {"_Hashtable<", CONTAINER_HASH, 1, POINTER_SIZE},
    {"__aligned_buffer<", CONTAINER_STORAGE},
    {"__aligned_membuf<", CONTAINER_STORAGE},
    // libc++
    {"__tree<", CONTAINER_NODES, 0, 4 * POINTER_SIZE},
    {"__tree_iterator<", CONTAINER_NODES, 0, 4 * POINTER_SIZE},
    {"__tree_const_iterator<", CONTAINER_NODES, 0, 4 * POINTER_SIZE},
    {"__list_imp<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"__list_iterator<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"__list_const_iterator<", CONTAINER_NODES, 0, 2 * POINTER_SIZE},
    {"__forward_list_base<", CONTAINER_NODES, 0, POINTER_SIZE},
    {"__hash_table<", CONTAINER_HASH, 0, 2 * POINTER_SIZE},
    {"__shared_ptr_emplace<", CONTAINER_STORAGE, 0, 3 * POINTER_SIZE},
    // Rust. A hash table points to the end of its elements.
    {"Vec<", CONTAINER_BUFFER},
    {"VecDeque<", CONTAINER_BUFFER},
    {"RawTable<", CONTAINER_BUFFER},
    {"Weak<", CONTAINER_WEAK},
};

const struct container *container_named(const char *name)
{
    for (size_t i = 0; i < LENGTH(containers); i++) {
        if (text_starts_with(name, containers[i].name))
            return &containers[i];
    }
    return NULL;
}

static uint32_t add_pointer(struct layouts *layouts, enum layout_kind kind, uint64_t size, uint32_t target)
{
    return layouts_add(layouts, (struct layout){kind, 0, size, target});
}

static uint32_t add_range(struct layouts *layouts, uint32_t end_distance, uint32_t target)
{
    return layouts_add(layouts, (struct layout){LAYOUT_RANGE_POINTER, 0, POINTER_SIZE, target,
                                                .end_distance = end_distance});
}

static void set_members(struct layouts *layouts, uint32_t id, const struct member *members, uint32_t count)
{
    struct layout *layout = &layouts->list.items[id];
    layout->kind = LAYOUT_STRUCT;
    layout->first_member = (uint32_t)layouts->members.count;
    layout->member_count = count;
    for (uint32_t i = 0; i < count; i++)
        vector_push(&layouts->members, members[i]);
}

static uint32_t add_node(const struct container *container, struct layouts *layouts, struct element element)
{
    uint64_t offset = MAXIMUM(container->header_size, element.alignment);
    uint32_t node = layouts_add(layouts, (struct layout){.name = layouts->list.items[element.layout].name,
                                                         .size = offset + element.size});
    uint32_t links = add_pointer(layouts, LAYOUT_POINTER, container->header_size, node);
    set_members(layouts, node, (struct member[]){{0, links}, {offset, element.layout}}, 2);
    return node;
}

// The unused parts of a deque keep pointers to blocks that have been freed, and may be another's by now.
// libstdc++ has an iterator for each end, which points to an element first and to a chunk's pointer last.
// libc++ has only the range of those pointers.
static void lay_out_deque(struct layouts *layouts, uint32_t id, uint32_t element)
{
    enum { ITERATOR = 4 * POINTER_SIZE, START = 2 * POINTER_SIZE, FINISH = START + ITERATOR };
    uint32_t chunk = add_pointer(layouts, LAYOUT_ARRAY_POINTER, POINTER_SIZE, element);
    uint32_t elements = layouts->steps->elements;
    if (layouts->list.items[id].size != FINISH + ITERATOR) {
        set_members(layouts, id, &(struct member){POINTER_SIZE, add_range(layouts, POINTER_SIZE, chunk)}, 1);
        return;
    }
    struct member members[] = {{START, 0, elements}, {FINISH - POINTER_SIZE}, {FINISH, 0, elements}};
    members[0].layout = add_range(layouts, ITERATOR, element);
    members[1].layout = add_range(layouts, ITERATOR, chunk);
    members[2].layout = add_pointer(layouts, LAYOUT_END_POINTER, POINTER_SIZE, element);
    set_members(layouts, id, members, LENGTH(members));
}

void container_lay_out(const struct container *container, struct layouts *layouts, uint32_t id,
                       struct element element)
{
    uint64_t size = layouts->list.items[id].size;
    uint32_t target = element.layout, elements = layouts->steps->elements;
    struct member members[2] = {0};
    if (container->kind == CONTAINER_NODES || container->kind == CONTAINER_HASH)
        target = add_node(container, layouts, element);
    switch (container->kind) {
    case CONTAINER_ARRAY:
        members[0].layout = add_range(layouts, POINTER_SIZE, target);
        break;
    case CONTAINER_BUFFER:
        members[0].layout = add_pointer(layouts, LAYOUT_ARRAY_POINTER, size, target);
        break;
    case CONTAINER_DEQUE:
        lay_out_deque(layouts, id, target);
        return;
    case CONTAINER_NODES:
        members[0] = (struct member){0, add_pointer(layouts, LAYOUT_POINTER, size, target), elements};
        break;
    case CONTAINER_HASH:
        members[1] = (struct member){
            POINTER_SIZE, add_pointer(layouts, LAYOUT_POINTER, size - POINTER_SIZE, target), elements};
        target = add_pointer(layouts, LAYOUT_POINTER, POINTER_SIZE, target);
        members[0].layout = add_pointer(layouts, LAYOUT_ARRAY_POINTER, POINTER_SIZE, target);
        break;
    case CONTAINER_STORAGE:
        members[0] = (struct member){
            container->header_size ? MAXIMUM(container->header_size, element.alignment) : 0, target};
        break;
    case CONTAINER_WEAK:
        return;
    }
    set_members(layouts, id, members, container->kind == CONTAINER_HASH ? 2 : 1);
}
