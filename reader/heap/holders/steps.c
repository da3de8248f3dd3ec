#include "reader/heap/holders/steps.h"

#include <string.h>

void steps_init(struct steps *steps)
{
    *steps = (struct steps){0};
    string_pool_init(&steps->names);
    vector_push(&steps->list, (struct step){0});
    steps->elements = string_pool_add(&steps->names, STEP_ELEMENTS, SIZE_MAX);
}

void steps_deinit(struct steps *steps)
{
    string_pool_deinit(&steps->names);
    vector_deinit(&steps->list);
    id_map_deinit(&steps->ids);
}

uint32_t steps_add(struct steps *steps, uint32_t sequence, uint32_t name)
{
    struct step last = steps->list.items[sequence];
    if (!name || last.depth == MOST_STEPS || (name == steps->elements && last.name == name))
        return sequence;
    uint32_t id = id_map_intern(&steps->ids, (uint64_t)sequence << 32 | name, (uint32_t)steps->list.count);
    if (id == steps->list.count)
        vector_push(&steps->list, (struct step){sequence, name, last.depth + 1});
    return id;
}

uint32_t steps_add_text(struct steps *steps, uint32_t sequence, const char *name)
{
    return steps_add(steps, sequence, string_pool_add(&steps->names, name, SIZE_MAX));
}

// Lists the names after `start`, the last one first.
static size_t list_names(const struct steps *steps, uint32_t start, uint32_t sequence,
                         uint32_t names[MOST_STEPS])
{
    size_t count = 0;
    for (; sequence != start && sequence != NO_STEPS; sequence = steps->list.items[sequence].parent)
        names[count++] = steps->list.items[sequence].name;
    return count;
}

uint32_t steps_join(struct steps *steps, uint32_t first, uint32_t second)
{
    uint32_t names[MOST_STEPS];
    for (size_t count = list_names(steps, NO_STEPS, second, names); count;)
        first = steps_add(steps, first, names[--count]);
    return first;
}

uint32_t steps_common_start(const struct steps *steps, uint32_t first, uint32_t second)
{
    while (first != second) {
        uint32_t *later = first > second ? &first : &second;
        *later = steps->list.items[*later].parent;
    }
    return first;
}

char *steps_text(const struct steps *steps, uint32_t start, uint32_t sequence)
{
    uint32_t names[MOST_STEPS];
    char *text = must_strdup("");
    for (size_t count = list_names(steps, start, sequence, names); count--;) {
        AUTO_FREE char *before = text;
        const char *name = string_pool_get(&steps->names, names[count]);
        text = must_asprintf((*before || count) && strstr(name, " + ") ? "%s%s(%s)" : "%s%s%s", before,
                             *before && names[count] != steps->elements ? "." : "", name);
    }
    return text;
}
