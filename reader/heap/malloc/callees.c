#include "reader/heap/malloc/callees.h"

#include "reader/arch/code.h"
#include "reader/heap/modules.h"
#include "reader/symbols/names.h"

// These are the functions that LeakSanitizer replaces.
static const char *const symbols[] = {"malloc",
                                      "calloc",
                                      "realloc",
                                      "reallocarray",
                                      "memalign",
                                      "aligned_alloc",
                                      "posix_memalign",
                                      "valloc",
                                      "pvalloc",
                                      "_Znwm",
                                      "_Znam",
                                      "_ZnwmRKSt9nothrow_t",
                                      "_ZnamRKSt9nothrow_t",
                                      "_ZnwmSt11align_val_t",
                                      "_ZnamSt11align_val_t",
                                      "_ZnwmSt11align_val_tRKSt9nothrow_t",
                                      "_ZnamSt11align_val_tRKSt9nothrow_t"};

static void add_function(struct callees *callees, uint64_t address, const char *symbol)
{
    uint32_t number = id_map_intern(&callees->functions, address, (uint32_t)callees->names.count + 1);
    if (number > callees->names.count) {
        vector_push(&callees->names, readable_function(symbol));
        return;
    }
    AUTO_FREE char *earlier = callees->names.items[number - 1];
    AUTO_FREE char *name = readable_function(symbol);
    callees->names.items[number - 1] = must_asprintf("%s\n%s", earlier, name);
}

void callees_init(struct callees *callees, struct space *space)
{
    *callees = (struct callees){space};
    vector_for_each(region, &space->regions) {
        for (size_t i = 0; i < LENGTH(symbols); i++) {
            uint64_t address = module_symbol(space, region, symbols[i]);
            if (address)
                add_function(callees, address, symbols[i]);
        }
    }
}

void callees_deinit(struct callees *callees)
{
    vector_for_each(name, &callees->names)
        free(*name);
    vector_deinit(&callees->names);
    id_map_deinit(&callees->functions);
    id_map_deinit(&callees->targets);
}

// Moves `address` through any stubs, and returns the number of the function there.
static uint32_t function_at(struct callees *callees, uint64_t *address)
{
    enum { MOST_STUBS = 3 };
    struct byte_source memory = space_bytes(callees->space);
    for (int stubs = 0; *address && stubs <= MOST_STUBS; stubs++) {
        uint32_t number = id_map_find(&callees->functions, *address);
        if (number != ID_NONE)
            return number;
        uint64_t next = code_stub_target(&memory, *address);
        if (!next)
            break;
        *address = next;
    }
    return 0;
}

// A short wrapper that ends by jumping to the allocator has no frame either.
static uint32_t resolve(struct callees *callees, uint64_t target)
{
    enum { LONGEST_WRAPPER = 48 };
    struct byte_source memory = space_bytes(callees->space);
    uint32_t number = function_at(callees, &target);
    for (uint64_t at = target; !number && at - target < LONGEST_WRAPPER; at++)
        number = function_at(callees, &(uint64_t){code_jump_target(&memory, at)});
    return number;
}

uint32_t callees_find(struct callees *callees, uint64_t return_address)
{
    struct byte_source memory = space_bytes(callees->space);
    uint64_t target = code_call_target(&memory, return_address);
    uint32_t number = target ? id_map_find(&callees->targets, target) : 0;
    return number != ID_NONE ? number : id_map_intern(&callees->targets, target, resolve(callees, target));
}
