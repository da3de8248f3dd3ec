#include "reader/heap/control_blocks.h"

#include "reader/arch/threads.h"
#include "share/util/id_map.h"

struct links {
    uint64_t next, previous;
};

struct search {
    struct control_blocks *controls;
    struct space *space;
    struct byte_source memory;
    struct id_map seen;
};

static struct links links_at(struct space *space, uint64_t node)
{
    struct links links;
    space_read(space, node, &links, sizeof links);
    return links;
}

// Returns false if the address is that of no control block.
static bool add(struct search *search, uint64_t control)
{
    if (!thread_is_control_block(&search->memory, control))
        return false;
    if (id_map_add(&search->seen, control))
        vector_push(&search->controls->addresses, control);
    return true;
}

static bool is_blank(struct space *space, uint64_t control)
{
    enum { ALIGNMENT = 64 };
    const struct region *region = space_region(space, control);
    struct links links = links_at(space, control + thread_list_offset);
    return control % ALIGNMENT == 0 && region && region_is_anonymous_data(region) &&
           !space_word(space, control) && !links.next && !links.previous;
}

// Since glibc 2.34, the heads of three lists follow one another: those of its own stacks in use, of the
// program's stacks, and of its cached stacks. Only they lead to the stacks that share a mapping, which stacks
// do since 2.42, when their guards ceased to be mappings.
static void add_lists_beside(struct search *search, uint64_t head)
{
    for (int i = -1; i <= 2; i++) {
        struct links links = links_at(search->space, head + (uint64_t)i * sizeof links);
        uint64_t first = links.next - thread_list_offset, last = links.previous - thread_list_offset;
        add(search, first);
        add(search, last);
        search->controls->has_blank |= is_blank(search->space, first) && is_blank(search->space, last);
    }
}

static void follow(struct search *search, uint64_t node)
{
    if (!node || add(search, node - thread_list_offset))
        return;
    if (is_blank(search->space, node - thread_list_offset))
        search->controls->has_blank = true;
    else
        add_lists_beside(search, node);
}

bool control_block_is_listed(struct space *space, uint64_t control)
{
    uint64_t node = control + thread_list_offset;
    return links_at(space, links_at(space, node).next).previous == node;
}

void control_blocks_init(struct control_blocks *controls, struct space *space)
{
    *controls = (struct control_blocks){0};
    struct search search = {controls, space, space_bytes(space)};
    vector_for_each(thread, &space->threads) {
        if (!add(&search, thread->thread_pointer))
            controls->has_blank |= is_blank(space, thread->thread_pointer);
    }
    vector_for_each(region, &space->regions) {
        if (region_is_anonymous_data(region))
            add(&search, thread_control_block_in(&search.memory, space->page_size,
                                                 (struct range){region->start, region->end}));
    }
    for (size_t i = 0; i < controls->addresses.count; i++) {
        uint64_t control = controls->addresses.items[i];
        struct links links = links_at(space, control + thread_list_offset);
        // One that has left its list still has its old links.
        if (links_at(space, links.previous).next != control + thread_list_offset &&
            !control_block_is_listed(space, control))
            continue;
        follow(&search, links.next);
        follow(&search, links.previous);
    }
    id_map_deinit(&search.seen);
}

void control_blocks_deinit(struct control_blocks *controls)
{
    vector_deinit(&controls->addresses);
}
