#include "reader/heap/holders/native/layouts.h"

void layouts_init(struct layouts *layouts, struct steps *steps)
{
    *layouts = (struct layouts){steps};
    layouts_add(layouts, (struct layout){0});
}

void layouts_deinit(struct layouts *layouts)
{
    vector_deinit(&layouts->list);
    vector_deinit(&layouts->members);
    vector_deinit(&layouts->fields);
    id_map_deinit(&layouts->field_ids);
}

uint32_t layouts_add(struct layouts *layouts, struct layout layout)
{
    vector_push(&layouts->list, layout);
    return (uint32_t)layouts->list.count - 1;
}

// Crafted unions could make each search try a million members.
enum { MOST_PARTS = 256, TRIES_FOR_EACH_FIELD = 1024, SPARE_TRIES = 1 << 26 };

// The parts of a layout that cover the offset, from the outside in.
struct parts {
    size_t count;
    struct part {
        uint64_t offset;
        uint32_t layout, label;
    } list[MOST_PARTS];
};

static void add_part(struct layouts *layouts, struct parts *parts, struct part outer, struct member member)
{
    if (parts->count < MOST_PARTS)
        parts->list[parts->count++] = (struct part){outer.offset - member.offset, member.layout,
                                                    steps_add(layouts->steps, outer.label, member.name)};
}

static void add_members(struct layouts *layouts, struct parts *parts, struct part outer)
{
    const struct layout *layout = &layouts->list.items[outer.layout];
    const struct member *nearest = NULL;
    if (layouts->tries > SPARE_TRIES + layouts->searches * TRIES_FOR_EACH_FIELD) {
        layouts->is_cut = true;
        return;
    }
    layouts->tries += layout->member_count;
    for (uint32_t i = 0; i < layout->member_count; i++) {
        const struct member *member = &layouts->members.items[layout->first_member + i];
        if (member->offset > outer.offset)
            continue;
        if (outer.offset - member->offset < layouts->list.items[member->layout].size)
            add_part(layouts, parts, outer, *member);
        nearest = !nearest || member->offset >= nearest->offset ? member : nearest;
    }
    if (nearest && !layouts->list.items[nearest->layout].size)
        add_part(layouts, parts, outer, *nearest);
}

// Where the members of a union disagree, only what they have in common is known.
static void take_pointer(struct layouts *layouts, struct field *field, struct field found)
{
    if (field->kind != LAYOUT_OPAQUE) {
        found.label = steps_common_start(layouts->steps, field->label, found.label);
        found.target = field->target == found.target ? found.target : 0;
    }
    *field = found;
}

// A pointer cannot be in such a member, so finding one there shows that the type is wrong.
static bool is_narrow_member(const struct layouts *layouts, struct part part)
{
    uint64_t size = layouts->list.items[part.layout].size;
    return size && size < sizeof(uint64_t) &&
           layouts->steps->list.items[part.label].name != layouts->steps->elements;
}

static struct field find_field(struct layouts *layouts, uint32_t id, uint64_t offset, bool is_element)
{
    struct field field = {0};
    struct parts parts;
    parts.count = 0;
    add_part(layouts, &parts, (struct part){offset},
             (struct member){0, id, is_element ? layouts->steps->elements : 0});
    for (size_t done = 0; done < parts.count; done++) {
        struct part part = parts.list[done];
        const struct layout *layout = &layouts->list.items[part.layout];
        uint64_t stride = layouts->list.items[layout->target].size;
        if (layout->kind == LAYOUT_STRUCT)
            add_members(layouts, &parts, part);
        else if (layout->kind == LAYOUT_ARRAY && stride)
            add_part(layouts, &parts, part,
                     (struct member){part.offset - part.offset % stride, layout->target,
                                     layouts->steps->elements});
        if (layout->kind >= LAYOUT_POINTER && part.offset % sizeof(uint64_t) == 0)
            take_pointer(layouts, &field,
                         (struct field){part.label, layout->target, layout->kind, layout->end_distance});
        else if (field.kind == LAYOUT_OPAQUE && !is_narrow_member(layouts, part))
            field.label = part.label;
    }
    return field;
}

struct field layouts_field(struct layouts *layouts, uint32_t layout, uint64_t offset, bool is_element)
{
    enum { CACHED_OFFSETS = 1 << 16, MOST_FIELDS = 1 << 20 };
    layouts->searches++;
    if (offset >= CACHED_OFFSETS)
        return find_field(layouts, layout, offset, is_element);
    if (layouts->fields.count == MOST_FIELDS) {
        layouts->fields.count = 0;
        id_map_clear(&layouts->field_ids);
    }
    uint32_t id = id_map_intern(&layouts->field_ids, (uint64_t)layout << 32 | offset << 1 | is_element,
                                (uint32_t)layouts->fields.count);
    if (id == layouts->fields.count)
        vector_push(&layouts->fields, find_field(layouts, layout, offset, is_element));
    return layouts->fields.items[id];
}

bool layouts_is_open(const struct layouts *layouts, uint32_t id)
{
    const struct layout *layout = &layouts->list.items[id];
    if (layout->kind != LAYOUT_STRUCT || !layout->member_count)
        return false;
    const struct layout *last =
        &layouts->list.items[layouts->members.items[layout->first_member + layout->member_count - 1].layout];
    return last->kind == LAYOUT_ARRAY && !last->size;
}
