#include "reader/heap/holders/native/dwarf_layouts.h"

#include "reader/heap/holders/native/containers.h"
#include "share/util/text.h"

#include <ctype.h>

enum { LONGEST_NAME = 200 };

static uint32_t add_name(struct dwarf_layouts *converter, const char *name)
{
    return name ? string_pool_add(&converter->layouts->steps->names, name, LONGEST_NAME) : 0;
}

static bool is_pointer(Dwarf_Die *type)
{
    int tag = dwarf_tag(type);
    return tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type;
}

// Returns a layout that has its name and size. The rest is filled in later, so that nothing recurses.
static uint32_t start_layout(struct dwarf_layouts *converter, Dwarf_Die type)
{
    const char *alias = dwarf_diename(&type);
    if (dwarf_peel_type(&type, &type) != 0)
        return 0;
    Dwarf_Die in_type_unit;
    if (die_reference(&type, DW_AT_signature, &in_type_unit))
        type = in_type_unit;
    const struct dwarf_structure *structure =
        die_is_structure(&type) ? dwarf_index_definition(converter->index, &type) : NULL;
    type = structure ? structure->die : type;
    uint32_t id =
        id_map_intern(&converter->by_die, (uintptr_t)type.addr, (uint32_t)converter->layouts->list.count);
    if (id < converter->layouts->list.count)
        return id;
    Dwarf_Word size;
    if (dwarf_aggregate_size(&type, &size) != 0)
        size = is_pointer(&type) ? sizeof(uint64_t) : 0;
    const char *name = dwarf_diename(&type);
    vector_push(&converter->unfinished,
                (struct unfinished_layout){type, id, structure && structure->is_library});
    return layouts_add(converter->layouts,
                       (struct layout){LAYOUT_OPAQUE, add_name(converter, name ? name : alias), size});
}

static uint32_t start_type_of(struct dwarf_layouts *converter, Dwarf_Die *die)
{
    Dwarf_Die type;
    return die_reference(die, DW_AT_type, &type) ? start_layout(converter, type) : 0;
}

// gcc omits the parameters of a template that was first declared without their names, as a list's iterator
// is.
static bool find_element_type(Dwarf_Die *container, unsigned argument, Dwarf_Die *type)
{
    bool is_found = false;
    for_each_child(child, container) {
        int tag = dwarf_tag(&child);
        const char *name = tag == DW_TAG_typedef ? dwarf_diename(&child) : NULL;
        Dwarf_Die reference;
        if (tag == DW_TAG_template_type_parameter && !argument--)
            return die_reference(&child, DW_AT_type, type);
        if (name && text_equal(name, "reference") && dwarf_peel_type(&child, &reference) == 0 &&
            is_pointer(&reference))
            is_found = die_reference(&reference, DW_AT_type, type);
    }
    return is_found;
}

static bool finish_container(struct dwarf_layouts *converter, struct unfinished_layout *layout,
                             const char *name)
{
    const struct container *container = container_named(name);
    Dwarf_Die type;
    if (!container || !find_element_type(&layout->die, container->argument, &type))
        return false;
    struct element element = {start_layout(converter, type)};
    element.size = converter->layouts->list.items[element.layout].size;
    element.alignment = dwarf_peel_type(&type, &type) == 0 ? die_number(&type, DW_AT_alignment) : 0;
    container_lay_out(container, converter->layouts, layout->id, element);
    return true;
}

static void add_member(struct dwarf_layouts *converter, Dwarf_Die *die, bool is_library)
{
    Dwarf_Attribute location;
    Dwarf_Word offset = 0;
    int tag = dwarf_tag(die);
    // A static member is a declaration, and the place of a virtual base is an expression.
    if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) || dwarf_hasattr(die, DW_AT_declaration) ||
        dwarf_hasattr(die, DW_AT_bit_size) ||
        (dwarf_attr(die, DW_AT_data_member_location, &location) && dwarf_formudata(&location, &offset) != 0))
        return;
    const char *name = is_library ? NULL : dwarf_diename(die);
    bool is_tuple_field = name && text_starts_with(name, "__") && isdigit((unsigned char)name[2]);
    vector_push(&converter->layouts->members,
                (struct member){offset, start_type_of(converter, die),
                                is_tuple_field ? 0 : add_name(converter, name)});
}

// A Rust enum is taken as a union of its variants.
static void add_variants(struct dwarf_layouts *converter, Dwarf_Die *part, bool is_library)
{
    for_each_child(variant, part) {
        for_each_child(member, &variant)
            add_member(converter, &member, is_library);
    }
}

// Rust's BTreeMap points to every node as to a leaf. An inner node is a leaf followed by its children.
static void add_btree_children(struct layouts *layouts, uint32_t leaf)
{
    uint32_t pointer = layouts_add(layouts, (struct layout){LAYOUT_POINTER, 0, sizeof(uint64_t), leaf});
    uint32_t children = layouts_add(layouts, (struct layout){LAYOUT_ARRAY, .target = pointer});
    vector_push(&layouts->members, (struct member){layouts->list.items[leaf].size, children});
}

static void finish_structure(struct dwarf_layouts *converter, struct unfinished_layout *layout)
{
    struct layouts *layouts = converter->layouts;
    const char *library_name = layout->is_library ? dwarf_diename(&layout->die) : NULL;
    if (library_name && finish_container(converter, layout, library_name))
        return;
    size_t first = layouts->members.count;
    for_each_child(child, &layout->die) {
        if (dwarf_tag(&child) == DW_TAG_variant_part)
            add_variants(converter, &child, layout->is_library);
        else
            add_member(converter, &child, layout->is_library);
    }
    if (library_name && text_starts_with(library_name, "LeafNode<"))
        add_btree_children(layouts, layout->id);
    struct layout *finished = &layouts->list.items[layout->id];
    finished->first_member = (uint32_t)first;
    finished->member_count = (uint32_t)MINIMUM(layouts->members.count - first, MOST_MEMBERS);
    finished->kind = finished->member_count ? LAYOUT_STRUCT : LAYOUT_OPAQUE;
}

uint32_t dwarf_layouts_add(struct dwarf_layouts *converter, Dwarf_Die type)
{
    uint32_t id = start_layout(converter, type);
    while (converter->unfinished.count) {
        struct unfinished_layout next = converter->unfinished.items[--converter->unfinished.count];
        if (die_is_structure(&next.die)) {
            finish_structure(converter, &next);
        } else if (is_pointer(&next.die) || dwarf_tag(&next.die) == DW_TAG_array_type) {
            uint32_t target = start_type_of(converter, &next.die);
            converter->layouts->list.items[next.id].kind =
                is_pointer(&next.die) ? LAYOUT_POINTER : LAYOUT_ARRAY;
            converter->layouts->list.items[next.id].target = target;
        }
    }
    return id;
}
