#include "reader/symbols/scopes.h"

#include "share/util/memory.h"

#include <dwarf.h>

enum { MOST_STEPS = 32 };

static Dwarf_Die declaration_of(Dwarf_Die die)
{
    Dwarf_Attribute attribute;
    for (int step = 0; step < MOST_STEPS; step++) {
        Dwarf_Die next;
        if (!(dwarf_attr(&die, DW_AT_abstract_origin, &attribute) ||
              dwarf_attr(&die, DW_AT_specification, &attribute)) ||
            !dwarf_formref_die(&attribute, &next))
            break;
        die = next;
    }
    return die;
}

// Moves `scope` to its last child that starts no later than the offset.
static bool enter_toward(Dwarf_Die *scope, Dwarf_Off offset)
{
    Dwarf_Die next;
    if (dwarf_child(scope, &next) != 0)
        return false;
    do
        *scope = next;
    while (dwarf_siblingof(scope, &next) == 0 && dwarf_dieoffset(&next) <= offset);
    return true;
}

char *scopes_qualified_name(Dwarf_Die *function)
{
    Dwarf_Die declaration = declaration_of(*function), scope;
    Dwarf_Off offset = dwarf_dieoffset(&declaration);
    if (!dwarf_diecu(&declaration, &scope, NULL, NULL))
        return NULL;
    int language = dwarf_srclang(&scope);
    if (language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
        language == DW_LANG_C11)
        return NULL;
    AUTO_FREE char *name = must_strdup("");
    bool is_anonymous = false;
    for (int depth = 0; depth < MOST_STEPS && enter_toward(&scope, offset); depth++) {
        const char *part = dwarf_diename(&scope);
        if (!part && dwarf_tag(&scope) != DW_TAG_namespace)
            return NULL;
        is_anonymous |= !part;
        AUTO_FREE char *outer = name;
        name = must_asprintf("%s%s%s", outer, depth ? "::" : "", part ? part : "(anonymous namespace)");
        if (dwarf_dieoffset(&scope) == offset)
            return is_anonymous ? must_strdup(name) : NULL;
    }
    return NULL;
}
