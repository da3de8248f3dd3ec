#include "reader/heap/holders/types.h"

#include "reader/heap/modules.h"
#include "reader/symbols/names.h"
#include "share/util/text.h"

#include <ctype.h>

enum { LONGEST_NAME = 1024 };

// In the Itanium C++ ABI, an object's vtable pointer points to `first_function`.
struct vtable {
    uint64_t offset_to_top, type_info, first_function;
};

struct type_info {
    uint64_t vtable, name;
};

static bool is_module_data(const struct region *region)
{
    return (region->flags & (REGION_FILE | REGION_READABLE | REGION_SHARED)) ==
           (REGION_FILE | REGION_READABLE);
}

void types_init(struct types *types, struct space *space, const struct heap_block *blocks, uint32_t count)
{
    *types = (struct types){space, blocks, count, .of_block = must_calloc(count, sizeof *types->of_block)};
    string_pool_init(&types->names);
    vector_for_each(region, &space->regions) {
        if (is_module_data(region))
            ranges_add(&types->module_data, region->start, region->end);
    }
    ranges_merge(&types->module_data);
}

void types_deinit(struct types *types)
{
    free(types->of_block);
    string_pool_deinit(&types->names);
    id_map_deinit(&types->by_vtable);
    vector_deinit(&types->vtables);
    vector_deinit(&types->module_data);
}

static bool read_module_data(struct types *types, uint64_t address, void *bytes, size_t size)
{
    return address % WORD_SIZE == 0 && ranges_contain(&types->module_data, address) &&
           space_read(types->space, address, bytes, size);
}

static bool read_vtable(struct types *types, uint64_t pointer, struct vtable *vtable)
{
    return read_module_data(types, pointer - offsetof(struct vtable, first_function), vtable,
                            sizeof *vtable) &&
           vtable->offset_to_top == 0;
}

static bool read_name(struct types *types, uint64_t address, char name[LONGEST_NAME])
{
    const struct region *region = space_region(types->space, address);
    if (!region || !is_module_data(region) || region->flags & REGION_WRITABLE)
        return false;
    size_t size = MINIMUM(region->end - address, LONGEST_NAME - 1), length = 0;
    space_read(types->space, address, name, size);
    name[size] = '\0';
    while (isgraph((unsigned char)name[length]))
        length++;
    return length && !name[length];
}

// A type_info is itself an object of one of the ABI's classes, which is how a real one is recognised.
static char *name_from_type_info(struct types *types, uint64_t address)
{
    static const char prefix[] = "typeinfo name for ";
    struct type_info info, its_own;
    struct vtable vtable;
    char name[LONGEST_NAME];
    if (!read_module_data(types, address, &info, sizeof info) || !read_vtable(types, info.vtable, &vtable) ||
        !read_module_data(types, vtable.type_info, &its_own, sizeof its_own) ||
        !read_name(types, its_own.name, name) || !text_starts_with(name, "N10__cxxabiv1") ||
        !read_name(types, info.name, name))
        return NULL;
    // gcc marks the names of local classes with a star.
    const char *mangled = name + (name[0] == '*');
    AUTO_FREE char *symbol = must_asprintf("_ZTS%s", mangled);
    AUTO_FREE char *readable = readable_function(symbol);
    return must_strdup(text_starts_with(readable, prefix) ? readable + strlen(prefix) : mangled);
}

// Under -fno-rtti a vtable has no type name, so it is named by its address in the module.
static char *name_of(struct types *types, uint64_t pointer)
{
    struct vtable vtable;
    if (!read_vtable(types, pointer, &vtable))
        return NULL;
    if (vtable.type_info)
        return name_from_type_info(types, vtable.type_info);
    const struct region *table = space_region(types->space, pointer);
    if (!table || table->flags & REGION_WRITABLE || !module_is_code(types->space, vtable.first_function))
        return NULL;
    AUTO_FREE char *place = module_place(types->space, pointer);
    return must_asprintf("vtable at %s", place);
}

static uint32_t type_of(struct types *types, uint64_t pointer)
{
    if (pointer % WORD_SIZE || !ranges_contain(&types->module_data, pointer))
        return 0;
    uint32_t type = id_map_find(&types->by_vtable, pointer);
    if (type != ID_NONE)
        return type;
    AUTO_FREE char *name = name_of(types, pointer);
    if (name)
        vector_push(&types->vtables, pointer);
    return id_map_intern(&types->by_vtable, pointer,
                         name ? string_pool_add(&types->names, name, SIZE_MAX) : 0);
}

void types_take_piece(struct types *types, const struct piece *piece)
{
    for (; types->next < types->count && types->blocks[types->next].start < piece->end; types->next++) {
        uint64_t start = types->blocks[types->next].start;
        uint64_t word = start >= piece->start ? piece->words[(start - piece->start) / WORD_SIZE] : 0;
        uint32_t type = word >= SMALLEST_PAGE ? type_of(types, word) : 0;
        // Zeros are not stored, so that the array takes no memory in a heap without types.
        if (type)
            types->of_block[types->next] = type;
    }
}
