#include "reader/symbols/debug_info.h"

#include <dwarf.h>

enum { MAX_NESTING = 128 };

static bool add_ranges(range_list *ranges, Dwarf_Die *die, uint64_t value)
{
    size_t before = ranges->count;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        // The linker leaves code that it has dropped at address 0.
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
    for (Dwarf_CU *at = NULL; dwarf && dwarf_get_units(dwarf, at, &at, NULL, NULL, &unit.die, NULL) == 0;) {
        if (unit.die.addr && add_ranges(&info->unit_ranges, &unit.die, info->units.count))
            vector_push(&info->units, unit);
    }
    ranges_sort(&info->unit_ranges);
}

void debug_info_deinit(struct debug_info *info)
{
    vector_for_each(unit, &info->units)
        vector_deinit(&unit->functions);
    vector_deinit(&info->units);
    vector_deinit(&info->unit_ranges);
    vector_deinit(&info->function_dies);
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

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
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

// Moves `scope` to its child that holds the address.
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

// Each inlined call gives its caller a line, and becomes the next place.
static void add_inlined_calls(struct debug_unit *unit, Dwarf_Die scope, uint64_t address,
                              source_places *places)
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
        vector_push(places, (struct source_place){function_name(&scope), .directory = caller->directory});
    }
}

void debug_info_locate(struct debug_info *info, uint64_t address, source_places *places)
{
    const struct range *unit_range = ranges_find(&info->unit_ranges, address);
    places->count = 0;
    vector_push(places, (struct source_place){0});
    if (!unit_range)
        return;
    struct debug_unit *unit = &info->units.items[unit_range->value];
    if (!unit->indexed) {
        index_functions(info, unit, &unit->die, 0);
        ranges_sort(&unit->functions);
        unit->indexed = true;
    }
    places->items[0].directory = text_attribute(&unit->die, DW_AT_comp_dir);
    const struct range *function = ranges_find(&unit->functions, address);
    if (function) {
        Dwarf_Die die = info->function_dies.items[function->value];
        places->items[0].function = function_name(&die);
        add_inlined_calls(unit, die, address, places);
    }
    Dwarf_Line *line = dwarf_getsrc_die(&unit->die, address);
    int number = 0;
    if (line && dwarf_lineno(line, &number) == 0) {
        vector_last(places)->file = dwarf_linesrc(line, NULL, NULL);
        vector_last(places)->line = (uint64_t)MAXIMUM(number, 0);
    }
}
