// Tells whether the jumps of a patch plan are still in place. It needs only libc, so preload/ may use it.
#pragma once

#include "share/elf/image.h"
#include "share/elf/thunk.h"
#include "share/util/compiler.h"

#include <string.h>

// A function's patches start at its first or at its second instruction.
static inline bool patches_overlap(const struct patch *a, const struct patch *b)
{
    return a->site - b->site + (MACHINE_JUMP_SIZE - 1) < 2 * MACHINE_JUMP_SIZE - 1;
}

// A debugger or uprobe runs the jump that its breakpoint hides.
static inline bool patch_is_in(const struct patch *patch, const uint8_t bytes[MACHINE_JUMP_SIZE])
{
    return (bytes[0] == patch->jump[0] || bytes[0] == MACHINE_BREAKPOINT) &&
           memcmp(bytes + 1, patch->jump + 1, MACHINE_JUMP_SIZE - 1) == 0;
}

// Code that cannot be read is gone, and so has lost nothing.
static inline bool patch_is_missing(const struct patch *patch, const struct byte_source *code)
{
    uint8_t bytes[MACHINE_JUMP_SIZE];
    return code->read(code->context, patch->site, bytes, sizeof bytes) && !patch_is_in(patch, bytes);
}

// Returns a site in this range that the session has hooked, and whose function has none of our jumps, or 0.
static inline uint64_t plan_find_lost(const struct patch_plan *plan, const struct byte_source *code,
                                      uint64_t start, uint64_t end)
{
    const struct patch *last = plan->patches + MINIMUM(plan->patch_count, PLAN_MAX_PATCHES);
    for (const struct patch *patch = plan->patches; patch < last; patch++) {
        bool is_lost =
            patch->is_in_use && patch->site >= start && patch->site < end && patch_is_missing(patch, code);
        for (const struct patch *other = plan->patches; is_lost && other < last; other++)
            is_lost = !patches_overlap(patch, other) || patch_is_missing(other, code);
        if (is_lost)
            return patch->site;
    }
    return 0;
}

// Leaves wanted only the patches for functions that one of the first `known` was for.
static inline void plan_keep_replacements(struct patch_plan *plan, uint32_t known)
{
    for (struct patch *patch = plan->patches + known; patch < plan->patches + plan->patch_count; patch++) {
        bool replaces = false;
        for (uint32_t i = 0; i < known; i++)
            replaces |= plan->patches[i].is_in_use && patches_overlap(patch, &plan->patches[i]);
        patch->wanted = patch->is_in_use = replaces;
    }
}
