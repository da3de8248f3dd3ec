// Fuzzes the typed walk of a valid heap. The input is the answer of the process that reads debug data, so its
// types may contain and point to one another in any way.
#include "reader/heap/holders/native/walk.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_core.h"

static void walk(struct heap_profile *profile, struct cursor answer)
{
    struct holders *holders = &profile->holders;
    AUTO(module_names) names;
    steps_init(&holders->steps);
    module_names_init(&names, &holders->steps, (uint32_t)profile->types.names.strings.count);
    module_names_take(&names, answer);
    module_names_sort(&names);
    native_walk(&holders->graph, &profile->reach.graph, NULL, &profile->groups, &profile->types,
                &holders->places, &names);
    paths_init(&holders->paths, &holders->graph, &holders->steps);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct small_core content;
    AUTO_CLOSE int file = memfd_create("core", 0);
    AUTO(core) core;
    AUTO(heap_profile) profile;
    struct error error;
    small_core_init(&content);
    if (!write_fully(file, &content, sizeof content) || !core_init(&core, file, -1, &error) ||
        !heap_profile_init(&profile, &core.space, &error) || !heap_profile_scan(&profile, false, -1, &error))
        abort();
    walk(&profile, cursor_over(data, size));
    check_holders(&profile);
    return 0;
}
