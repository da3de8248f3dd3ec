#include "reader/heap/holders/native/dwarf_index.h"

#include "reader/symbols/names.h"
#include "share/util/hash.h"
#include "share/util/text.h"

// A DIE whose children are being visited, and what they inherit from it.
struct scope {
    Dwarf_Die child;
    uint64_t name; // a hash of its qualified name; 0 for a unit
    bool is_library;
    const char *function;
};

// A process reads only one module.
static bool has_broken_reference;

uint64_t die_number(Dwarf_Die *die, unsigned attribute)
{
    Dwarf_Attribute found;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(die, attribute, &found), &number) == 0 ? number : 0;
}

bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *target)
{
    Dwarf_Attribute found;
    if (!dwarf_attr_integrate(die, attribute, &found))
        return false;
    bool is_found = dwarf_formref_die(&found, target) && dwarf_tag(target) != DW_TAG_invalid;
    has_broken_reference |= !is_found;
    return is_found;
}

bool dwarf_index_is_damaged(const struct dwarf_index *index)
{
    return index->is_damaged || has_broken_reference;
}

// Compilers and demanglers put spaces in different places.
static uint64_t hash_name(uint64_t hash, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = name[i] == ' ' ? hash : (hash ^ (uint8_t)name[i]) * 0x100000001b3 + 1;
    return hash;
}

static uint64_t qualify(uint64_t scope, const char *name)
{
    return hash_name(scope ? hash_name(scope, "::", 2) : 0, name, strlen(name));
}

// DWARF may spell a template's arguments otherwise than the demangler does, but a method's mangled name has
// the class in the demangler's spelling.
static void index_by_method(struct dwarf_index *index, Dwarf_Die *class, uint32_t id)
{
    for_each_child(child, class) {
        Dwarf_Attribute attribute;
        const char *mangled = dwarf_formstring(dwarf_attr(&child, DW_AT_linkage_name, &attribute));
        const char *name = dwarf_diename(&child);
        if (dwarf_tag(&child) != DW_TAG_subprogram || !mangled || !name)
            continue;
        AUTO_FREE char *whole = readable_function(mangled);
        AUTO_FREE char *ending = must_asprintf("::%s(", name);
        const char *end = strstr(whole, ending);
        if (end) {
            id_map_intern(&index->by_class_name, hash_name(0, whole, (size_t)(end - whole)), id);
            return;
        }
    }
}

// Two files of a C program may give different structures one name, so the size and line must agree too.
static void add_structure(struct dwarf_index *index, Dwarf_Die *die, const struct scope *inner, bool has_name)
{
    if (dwarf_hasattr(die, DW_AT_declaration)) {
        id_map_intern(&index->declarations, (uintptr_t)die->addr, (uint32_t)index->declared_names.count);
        vector_push(&index->declared_names, inner->name);
        return;
    }
    uint64_t key = has_name ? hash_pair(inner->name, die_number(die, DW_AT_byte_size) << 32 |
                                                         die_number(die, DW_AT_decl_line))
                            : (uintptr_t)die->addr;
    uint32_t id = id_map_intern(&index->by_definition, key, (uint32_t)index->structures.count);
    id_map_intern(&index->by_die, (uintptr_t)die->addr, id);
    if (id < index->structures.count)
        return;
    vector_push(&index->structures, (struct dwarf_structure){*die, inner->is_library});
    if (has_name)
        id_map_intern(&index->by_name, inner->name, id);
    if (dwarf_hasattr(die, DW_AT_containing_type))
        index_by_method(index, die, id);
}

static void add_variable(struct dwarf_index *index, Dwarf_Die *die, const char *function)
{
    Dwarf_Attribute location, indexed;
    Dwarf_Block block;
    Dwarf_Op *ops;
    size_t count;
    // Most variables are locals, whose expressions are not worth decoding.
    if (dwarf_formblock(dwarf_attr(die, DW_AT_location, &location), &block) != 0 || !block.length ||
        block.data[0] == DW_OP_fbreg || dwarf_getlocation(&location, &ops, &count) != 0 || !count)
        return;
    struct dwarf_variable variable = {*die, ops->number, .function = function};
    variable.is_thread_local =
        count == 2 && (ops[1].atom == DW_OP_form_tls_address || ops[1].atom == DW_OP_GNU_push_tls_address);
    bool is_indexed = count == 1 && ops->atom == DW_OP_addrx &&
                      dwarf_getlocation_attr(&location, ops, &indexed) == 0 &&
                      dwarf_formaddr(&indexed, &variable.address) == 0;
    if (variable.is_thread_local || is_indexed || (count == 1 && ops->atom == DW_OP_addr))
        vector_push(&index->variables, variable);
}

static bool is_library_name(const char *name, bool is_namespace, bool is_rust)
{
    if (!is_namespace) // Rust's slices, tuples and wide pointers
        return is_rust && (strchr("&*(", *name) || text_starts_with(name, "alloc::"));
    if (is_rust && (text_equal(name, "core") || text_equal(name, "alloc") || text_equal(name, "hashbrown")))
        return true;
    return text_equal(name, "std") || text_equal(name, "__gnu_cxx");
}

// Returns true if the DIE's children are of interest.
static bool visit(struct dwarf_index *index, struct scope *outer, struct scope *inner, bool is_rust)
{
    Dwarf_Die *die = &outer->child;
    int tag = dwarf_tag(die);
    *inner = *outer;
    if (tag == DW_TAG_variable)
        add_variable(index, die, outer->function);
    if (tag == DW_TAG_subprogram && !dwarf_hasattr(die, DW_AT_declaration)) {
        inner->function = dwarf_diename(die);
        inner->name = (uintptr_t)die->addr;
        if (dwarf_hasattr(die, DW_AT_low_pc) || dwarf_hasattr(die, DW_AT_ranges))
            vector_push(&index->functions, *die);
        return true;
    }
    if (tag != DW_TAG_namespace && !die_is_structure(die))
        return tag == DW_TAG_lexical_block;
    const char *name = dwarf_diename(die);
    inner->name = qualify(outer->name, name ? name : tag == DW_TAG_namespace ? "(anonymous namespace)" : "?");
    inner->is_library |= !outer->name && name && is_library_name(name, tag == DW_TAG_namespace, is_rust);
    if (tag != DW_TAG_namespace)
        add_structure(index, die, inner, name != NULL);
    return true;
}

static void index_unit(struct dwarf_index *index, Dwarf_Die *unit)
{
    enum { DEEPEST = 64 };
    struct scope scopes[DEEPEST + 1];
    bool is_rust = dwarf_srclang(unit) == DW_LANG_Rust;
    scopes[0] = (struct scope){0};
    for (int depth = dwarf_child(unit, &scopes[0].child) == 0 ? 0 : -1; depth >= 0;) {
        if (visit(index, &scopes[depth], &scopes[depth + 1], is_rust) && depth + 1 < DEEPEST &&
            dwarf_child(&scopes[depth].child, &scopes[depth + 1].child) == 0) {
            depth++;
            continue;
        }
        for (int result;
             depth >= 0 && (result = dwarf_siblingof(&scopes[depth].child, &scopes[depth].child)) != 0;
             depth--)
            index->is_damaged |= result < 0;
    }
}

void dwarf_index_init(struct dwarf_index *index, Dwarf *dwarf)
{
    *index = (struct dwarf_index){0};
    Dwarf *files[] = {dwarf, dwarf_getalt(dwarf)};
    for (size_t i = 0; i < LENGTH(files) && files[i]; i++) {
        Dwarf_Die die;
        int result;
        for (Dwarf_CU *unit = NULL;
             (result = dwarf_get_units(files[i], unit, &unit, NULL, NULL, &die, NULL)) == 0;) {
            index->is_damaged |= !die.addr;
            if (die.addr)
                index_unit(index, &die);
        }
        index->is_damaged |= result < 0;
    }
}

static const struct dwarf_structure *structure_at(const struct dwarf_index *index, uint32_t id)
{
    return id == ID_NONE ? NULL : &index->structures.items[id];
}

const struct dwarf_structure *dwarf_index_definition(const struct dwarf_index *index, const Dwarf_Die *die)
{
    uint32_t declared = id_map_find(&index->declarations, (uintptr_t)die->addr);
    return structure_at(index, declared == ID_NONE
                                   ? id_map_find(&index->by_die, (uintptr_t)die->addr)
                                   : id_map_find(&index->by_name, index->declared_names.items[declared]));
}

const struct dwarf_structure *dwarf_index_class(const struct dwarf_index *index, const char *name)
{
    uint32_t id = id_map_find(&index->by_class_name, qualify(0, name));
    return structure_at(index, id != ID_NONE ? id : id_map_find(&index->by_name, qualify(0, name)));
}
