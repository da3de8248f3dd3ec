#include "reader/heap/holders/native/places.h"

#include "reader/arch/stack_walk.h"
#include "reader/arch/threads.h"
#include "reader/heap/modules.h"
#include "reader/symbols/unwind_tables.h"

// These bound the time for which the program stays paused, and the frames of a deep recursion.
enum { LARGEST_COPY = 1 << 20, ALL_COPIES = 32 << 20, MOST_FRAMES = 1024 };

static void add_modules(struct places *places, struct space *space)
{
    vector_for_each(region, &space->regions) {
        uint64_t offset;
        if ((region->flags & (REGION_FILE | REGION_SHARED)) == REGION_FILE && !region->file_offset &&
            module_at(space, region->start, &offset) == region)
            vector_push(&places->modules,
                        (struct loaded_module){region->start, module_end(space, region->start),
                                               region->start - offset, region->path,
                                               module_open_file(space, region, places->root)});
    }
}

static void add_thread_data(struct places *places, struct space *space, const struct thread_registers *thread)
{
    struct byte_source memory = space_bytes(space);
    AUTO_FREE range_list blocks = {0};
    if (!thread_is_control_block(&memory, thread->thread_pointer))
        return;
    thread_local_blocks(&memory, thread->thread_pointer, &blocks);
    struct range control = thread_control_block(thread);
    ranges_add(&places->thread_areas, control.start, control.end);
    vector_for_each(block, &blocks) {
        if (block->start >= thread_local_area(thread).start ||
            space_region(space, block->start) == space_region(space, control.start))
            ranges_add(&places->thread_areas, block->start, block->end);
    }
    struct range own = thread_first_local_block(&memory, thread->thread_pointer);
    ranges_add(&places->program_thread_data, own.start, own.end);
}

void places_init(struct places *places, struct space *space, int root)
{
    uint64_t room = ALL_COPIES;
    *places = (struct places){root};
    add_modules(places, space);
    vector_for_each(thread, &space->threads) {
        const struct region *region = space_region(space, thread->sp);
        add_thread_data(places, space, thread);
        if (!region)
            continue;
        uint64_t end =
            thread->thread_pointer > thread->sp ? MINIMUM(thread->thread_pointer, region->end) : region->end;
        struct stack_copy copy = {thread_frame_registers(thread),
                                  MINIMUM(end - thread->sp, MINIMUM(room, LARGEST_COPY))};
        copy.is_main = region->flags & REGION_MAIN_STACK;
        copy.bytes = must_calloc(copy.size + 1, 1);
        space_read(space, thread->sp, copy.bytes, copy.size);
        vector_push(&places->stacks, copy);
        room -= copy.size;
    }
    ranges_merge(&places->thread_areas);
    ranges_sort(&places->program_thread_data);
}

void places_deinit(struct places *places)
{
    vector_for_each(module, &places->modules)
        close_fd_at(&module->fd);
    vector_for_each(stack, &places->stacks)
        free(stack->bytes);
    vector_deinit(&places->modules);
    vector_deinit(&places->stacks);
    vector_deinit(&places->thread_areas);
    vector_deinit(&places->program_thread_data);
}

const struct loaded_module *places_module(const struct places *places, uint64_t address)
{
    // A small module may lie in a gap between another's segments.
    for (size_t count = vector_count_up_to(&places->modules, start, address), back = 1;
         back <= MINIMUM(count, 4); back++) {
        if (address < places->modules.items[count - back].end)
            return &places->modules.items[count - back];
    }
    return NULL;
}

call_frame_list places_frames(const struct places *places)
{
    call_frame_list frames = {0};
    size_t module_count = places->modules.count;
    AUTO_FREE struct unwind_tables *tables = must_calloc(module_count + 1, sizeof *tables);
    AUTO_FREE bool *is_loaded = must_calloc(module_count + 1, sizeof *is_loaded);
    vector_for_each(stack, &places->stacks) {
        struct stack_walk walk = {stack->registers, cursor_over(stack->bytes, stack->size),
                                  stack->registers.sp};
        for (size_t depth = 0; depth < MOST_FRAMES; depth++) {
            struct registers at = walk.at;
            const struct loaded_module *module = places_module(places, at.ip - 1);
            if (!module || module->fd < 0)
                break;
            size_t i = (size_t)(module - places->modules.items);
            if (!is_loaded[i])
                unwind_tables_init(&tables[i], module->fd, 0);
            is_loaded[i] = true;
            if (!stack_walk_step(&walk, unwind_tables_rule(&tables[i], at.ip - 1 - module->bias)))
                break;
            vector_push(&frames, (struct call_frame){at, walk.at.sp});
        }
    }
    for (size_t i = 0; i < module_count; i++)
        unwind_tables_deinit(&tables[i]);
    return frames;
}
