#include "reader/symbols/debug_info.h"

#include "reader/symbols/scopes.h"

#include <dwarf.h>

enum { MAX_NESTING = 128 };

static bool add_ranges(range_list *ranges, Dwarf_Die *die, uint64_t value)
{
    size_t before = ranges->count;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        // The linker gives address 0 to code that it has discarded.
        if (start && start < end)
            vector_push(ranges, (struct range){start, end, value});
    }
    return ranges->count > before;
}

// .debug_aranges would be quicker, but clang does not write it.
void debug_info_init(struct debug_info *info, Dwarf *dwarf)
{
    *info = (struct debug_info){dwarf};
    struct debug_unit unit = {0};
    int result = 0;
    for (Dwarf_CU *at = NULL;
         dwarf && (result = dwarf_get_units(dwarf, at, &at, NULL, NULL, &unit.die, NULL)) == 0;) {
        if (!unit.die.addr || dwarf_tag(&unit.die) == 0)
            info->damage = "a unit is damaged or of an unknown version";
        if (unit.die.addr && add_ranges(&info->unit_ranges, &unit.die, info->units.count))
            vector_push(&info->units, unit);
    }
    if (result < 0)
        info->damage = dwarf_errmsg(-1);
    ranges_sort(&info->unit_ranges);
}

void debug_info_deinit(struct debug_info *info)
{
    vector_for_each(unit, &info->units)
        vector_deinit(&unit->functions);
    vector_deinit(&info->units);
    vector_deinit(&info->unit_ranges);
    vector_deinit(&info->function_dies);
    vector_for_each(name, &info->qualified_names)
        free(*name);
    vector_deinit(&info->qualified_names);
    id_map_deinit(&info->qualified_ids);
}

static bool may_hold_functions(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
           tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type || tag == DW_TAG_subprogram ||
           tag == DW_TAG_lexical_block || tag == DW_TAG_module;
}

static void index_functions(struct debug_info *info, struct debug_unit *unit, Dwarf_Die *parent, int depth)
{
    Dwarf_Die die;
    if (depth > MAX_NESTING || dwarf_child(parent, &die) != 0)
        return;
    do {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram && add_ranges(&unit->functions, &die, info->function_dies.count))
            vector_push(&info->function_dies, die);
        if (may_hold_functions(tag))
            index_functions(info, unit, &die, depth + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
}

// Moves to the entry that this one completes. libdw would look for the target of a DW_FORM_ref_sup4 in the
// wrong file, but follows the older form that has the same bytes.
static bool go_to_origin(Dwarf_Die *die)
{
    Dwarf_Attribute link;
    if (!dwarf_attr(die, DW_AT_abstract_origin, &link) && !dwarf_attr(die, DW_AT_specification, &link))
        return false;
    if (link.form == DW_FORM_ref_sup4)
        link.form = DW_FORM_GNU_ref_alt;
    return dwarf_formref_die(&link, die) != NULL;
}

static const char *text_attribute(const Dwarf_Die *start, unsigned name)
{
    enum { MOST_ORIGINS = 16 };
    Dwarf_Attribute attribute;
    Dwarf_Die die = *start;
    for (int i = 0; !dwarf_attr(&die, name, &attribute); i++) {
        if (i == MOST_ORIGINS || !go_to_origin(&die))
            return NULL;
    }
    return dwarf_formstring(&attribute);
}

static Dwarf_Word number_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
    return value;
}

static const char *function_name(Dwarf_Die *die)
{
    const char *name = text_attribute(die, DW_AT_linkage_name);
    if (!name)
        name = text_attribute(die, DW_AT_MIPS_linkage_name);
    // In C, a linkage name is only an assembler alias, such as glibc's __GI_ names.
    return name && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R') ? name
                                                                        : text_attribute(die, DW_AT_name);
}

// Moves `scope` to its child that contains the address. Returns false if there is none.
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die die;
    if (dwarf_child(scope, &die) != 0)
        return false;
    do {
        int tag = dwarf_tag(&die);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
             tag == DW_TAG_catch_block) &&
            dwarf_haspc(&die, address) > 0) {
            *scope = die;
            return true;
        }
    } while (dwarf_siblingof(&die, &die) == 0);
    return false;
}

static const char *inlined_name(struct debug_info *info, Dwarf_Die *call)
{
    Dwarf_Die origin = *call;
    const char *name = function_name(call);
    if (name != text_attribute(call, DW_AT_name) || !go_to_origin(&origin))
        return name;
    uint32_t id =
        id_map_intern(&info->qualified_ids, (uintptr_t)origin.addr, (uint32_t)info->qualified_names.count);
    if (id == info->qualified_names.count)
        vector_push(&info->qualified_names, scopes_qualified_name(&origin));
    return info->qualified_names.items[id] ? info->qualified_names.items[id] : name;
}

// Each inlined call sets the file and line of its caller, and adds a place for the inlined function.
static void add_inlined_calls(struct debug_info *info, struct debug_unit *unit, Dwarf_Die scope,
                              uint64_t address, source_places *places)
{
    Dwarf_Files *files = NULL;
    dwarf_getsrcfiles(&unit->die, &files, NULL);
    for (int depth = 0; depth < 4 * MAX_NESTING && enter_scope(&scope, address); depth++) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        struct source_place *caller = vector_last(places);
        caller->line = number_attribute(&scope, DW_AT_call_line);
        if (files && dwarf_hasattr(&scope, DW_AT_call_file))
            caller->file = dwarf_filesrc(files, number_attribute(&scope, DW_AT_call_file), NULL, NULL);
        vector_push(places,
                    (struct source_place){inlined_name(info, &scope), .directory = caller->directory});
    }
}

void debug_info_locate(struct debug_info *info, uint64_t address, source_places *places)
{
    const struct range *unit_range = ranges_find(&info->unit_ranges, address);
    vector_push(places, (struct source_place){0});
    if (!unit_range)
        return;
    struct debug_unit *unit = &info->units.items[unit_range->value];
    if (!unit->indexed) {
        index_functions(info, unit, &unit->die, 0);
        ranges_sort(&unit->functions);
        unit->indexed = true;
        if (dwarf_hasattr(&unit->die, DW_AT_stmt_list) &&
            dwarf_getsrclines(&unit->die, &(Dwarf_Lines *){NULL}, &(size_t){0}) != 0)
            info->damage = dwarf_errmsg(-1);
    }
    places->items[0].directory = text_attribute(&unit->die, DW_AT_comp_dir);
    const struct range *function = ranges_find(&unit->functions, address);
    if (function) {
        Dwarf_Die die = info->function_dies.items[function->value];
        places->items[0].function = function_name(&die);
        add_inlined_calls(info, unit, die, address, places);
    }
    Dwarf_Line *line = dwarf_getsrc_die(&unit->die, address);
    int number = 0;
    if (line && dwarf_lineno(line, &number) == 0) {
        vector_last(places)->file = dwarf_linesrc(line, NULL, NULL);
        vector_last(places)->line = (uint64_t)MAXIMUM(number, 0);
    }
}
