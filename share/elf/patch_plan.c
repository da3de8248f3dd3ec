#include "share/elf/patch_plan.h"

#include "share/elf/overwritten.h"
#include "share/util/text.h"

#include <unistd.h>

enum {
    LOWEST_PAGE = 1 << 20,
    // The kernel hands out the top of a gap next. This far below it, our page is seldom taken first.
    TOP_MARGIN = 64 << 20,
};

static bool is_near(uint64_t a, uint64_t b)
{
    return MAXIMUM(a, b) - MINIMUM(a, b) < MACHINE_THUNK_REACH;
}

static bool has_page(const struct patch_plan *plan, uint64_t address)
{
    for (uint32_t i = 0; i < plan->page_count; i++) {
        if (address - plan->pages[i] < (uint64_t)getpagesize())
            return true;
    }
    return false;
}

void plan_reset(struct patch_plan *plan, uint32_t mapped_page_count)
{
    uint32_t count = MINIMUM(plan->patch_count, PLAN_MAX_PATCHES);
    plan->page_count = MINIMUM(MINIMUM(plan->page_count, mapped_page_count), PLAN_MAX_PAGES);
    plan->patch_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        plan->patches[i].wanted = false;
        if (has_page(plan, plan->patches[i].thunk))
            plan->patches[plan->patch_count++] = plan->patches[i];
    }
}

// Returns a free page in the largest gap within reach, or 0. It keeps out of the way of the heap, which grows
// up from the bottom of its gap, and of the stack, which grows down.
static uint64_t find_free_page(const struct patch_plan *plan, const struct memory_map *map, uint64_t site)
{
    uint64_t best = 0, best_room = 0, gap_start = LOWEST_PAGE;
    vector_for_each(above, &map->mappings) {
        uint64_t room = above->start > gap_start ? above->start - gap_start : 0;
        uint64_t page = above->start - (room > 2L * TOP_MARGIN ? TOP_MARGIN : (uint64_t)getpagesize());
        while (has_page(plan, page) && page > gap_start)
            page -= (uint64_t)getpagesize();
        if (room && (!is_near(page, site) || text_equal(above->path, "[stack]"))) {
            // This is the last resort, for a library with a gigabyte of mappings below it.
            bool above_site = gap_start > site && gap_start > (uint64_t)1 << (MACHINE_ADDRESS_BITS - 1) &&
                              above->start >> MACHINE_ADDRESS_BITS == 0;
            page = above_site && !text_equal(above[-1].path, "[heap]") ? gap_start : 0;
            room = 1;
        }
        if (room > best_room && page && is_near(page, site) && !has_page(plan, page)) {
            best = page;
            best_room = room;
        }
        gap_start = MAXIMUM(gap_start, above->end);
    }
    return best;
}

static uint64_t find_free_thunk(struct patch_plan *plan, const struct memory_map *map, uint64_t site)
{
    for (uint32_t i = 0; i < plan->page_count; i++) {
        uint64_t page = plan->pages[i], next = page;
        for (uint32_t j = 0; j < plan->patch_count; j++) {
            if (plan->patches[j].thunk - page < (uint64_t)getpagesize())
                next = MAXIMUM(next, plan->patches[j].thunk + THUNK_SIZE);
        }
        if (is_near(page, site) && next + THUNK_SIZE <= page + (uint64_t)getpagesize())
            return next;
    }
    uint64_t page = plan->page_count < PLAN_MAX_PAGES ? find_free_page(plan, map, site) : 0;
    if (page)
        plan->pages[plan->page_count++] = page;
    return page;
}

bool plan_add(struct patch_plan *plan, const struct memory_map *map, const struct function_code *function,
              struct hook_call hook, struct error *error)
{
    struct patch fresh;
    for (struct patch *old = plan->patches; old < plan->patches + plan->patch_count; old++) {
        if (old->site - function->address >= MACHINE_JUMP_SIZE)
            continue;
        if (old->wanted)
            return true; // another name of the same function
        if (old->is_in_use && patch_is_in(old, function->bytes + (old->site - function->address)))
            return true;
        if (!thunk_build(&fresh, function, old->thunk, hook, error))
            continue;
        fresh.is_in_use = old->is_in_use;
        fresh.is_jemallocs = hook.is_jemallocs;
        if (memcmp(&fresh, old, sizeof fresh) == 0) {
            old->wanted = old->is_in_use = true;
            return true;
        }
    }
    if (plan->patch_count == PLAN_MAX_PATCHES)
        return fail(error, "more than %d functions would be patched", PLAN_MAX_PATCHES);
    uint64_t thunk = find_free_thunk(plan, map, function->address);
    if (!thunk)
        return fail(error, "no free page is near enough to it");
    if (!thunk_build(&fresh, function, thunk, hook, error))
        return false;
    fresh.wanted = fresh.is_in_use = true;
    fresh.is_jemallocs = hook.is_jemallocs;
    plan->patches[plan->patch_count++] = fresh;
    return true;
}

uint64_t plan_moved_pc(const struct patch_plan *plan, uint64_t pc)
{
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        uint64_t offset = pc - patch->site;
        if (patch->wanted && offset > 0 && offset < MACHINE_JUMP_SIZE && patch->moved_to[offset])
            return patch->thunk + patch->moved_to[offset];
    }
    return pc;
}
