#include "preload/hooks/allocators/mimalloc.h"

#include "preload/hooks/allocators/blocks.h"
#include "share/protocol/allocators.h"

// The start of mi_heap_area_t. An area is a row of equal slots.
struct area {
    uintptr_t slots;
    size_t reserved, committed, used, block_size;
    size_t full_block_size; // before 1.7.6 and 2.0.6 an address lies here, and block_size is the full size
};

typedef bool area_visitor(uintptr_t heap, const struct area *area, void *block, size_t size, void *context);
typedef bool visit_blocks(uintptr_t heap, bool each_block, area_visitor *visitor, void *context);
typedef bool heap_visitor(uintptr_t heap, void *context);
typedef bool visit_heaps(uintptr_t subprocess, heap_visitor *visitor, void *context);

struct destruction {
    struct recorder *recorder;
    uintptr_t frame;
    visit_blocks *visit;
};

static _Atomic bool has_offset_blocks;

// Such a block may start anywhere in its slot, so the reader lists it under its slice.
void mimalloc_record_offset_block(struct recorder *recorder, uintptr_t frame, uintptr_t block)
{
    if (!atomic_load(&has_offset_blocks))
        atomic_store(&has_offset_blocks, true);
    if (may_be_recorded(block))
        record_release(recorder->thread, recorder, frame, WIRE_SLICE_BLOCK, block);
}

__attribute__((noinline)) static uintptr_t malloc_at_offset(uintptr_t size, uintptr_t alignment,
                                                            uintptr_t offset, uintptr_t d,
                                                            original_function *original)
{
    uintptr_t block = hook_malloc(size, alignment, offset, d, original);
    struct recorder *recorder = block ? thread_enter(THIS_FRAME()) : NULL;
    if (recorder) {
        mimalloc_record_offset_block(recorder, THIS_FRAME(), block);
        thread_leave(recorder);
    }
    return block;
}

uintptr_t hook_malloc_at(uintptr_t size, uintptr_t alignment, uintptr_t offset, uintptr_t d,
                         original_function *original)
{
    return (likely(!offset) ? hook_malloc : malloc_at_offset)(size, alignment, offset, d, original);
}

// Any other block starts at its slot, or at the slot's first multiple of some power of two.
static void discard_slot(const struct destruction *destruction, uintptr_t slot, size_t size)
{
    struct recorder *recorder = destruction->recorder;
    for (uintptr_t block = slot; block && block - slot < size; block += block & -block) {
        if (session_is_ours() && release_is_wanted(HEAP_SAMPLES, block))
            record_release(recorder->thread, recorder, destruction->frame, WIRE_HEAP_DISCARD, block);
    }
}

static bool discard_area(uintptr_t heap, const struct area *area, void *block, size_t size, void *context)
{
    (void)heap, (void)block, (void)size;
    const struct destruction *destruction = context;
    struct recorder *recorder = destruction->recorder;
    size_t stride = area->full_block_size > area->reserved ? area->block_size : area->full_block_size;
    uintptr_t end = area->slots + (area->used && stride ? area->committed : 0);
    for (uintptr_t slot = area->slots; slot < end; slot += stride)
        discard_slot(destruction, slot, stride);
    for (uintptr_t slice = ROUND_DOWN(area->slots, WIRE_SLICE_SIZE);
         slice < end && atomic_load(&has_offset_blocks) && session_is_ours(); slice += WIRE_SLICE_SIZE)
        record_release(recorder->thread, recorder, destruction->frame, WIRE_SLICE_DISCARD, slice);
    return true;
}

// Only areas are visited, since a visit of blocks takes 8 KiB of stack, and changes the heap.
static bool discard_heap(uintptr_t heap, void *context)
{
    const struct destruction *destruction = context;
    destruction->visit(heap, false, discard_area, context);
    return true;
}

void hook_heap_destroy(struct call *call)
{
    union heap_destroy_hook hook = {.datum = call->datum};
    struct recorder *recorder = call->arguments[0] ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return;
    struct thread_state *self = recorder->thread;
    uintptr_t visit = hook.visit_blocks;
    struct destruction destruction = {recorder, THIS_FRAME(), (visit_blocks *)visit};
    if (!visit)
        record_note(recorder, "the blocks of a destroyed mimalloc heap count as leaked, since the program "
                              "lacks mimalloc's functions that visit a heap");
    else if (hook.to_visit_heaps)
        ((visit_heaps *)(visit + (uintptr_t)((intptr_t)hook.to_visit_heaps * HEAP_VISITOR_ALIGNMENT)))(
            call->arguments[0], discard_heap, &destruction);
    else
        discard_heap(call->arguments[0], &destruction);
    // The thread stays busy, since the heap's own structure was not recorded either.
    call_original(call);
    thread_set_busy(self, 0);
}
