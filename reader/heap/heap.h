// The result of walking an allocator's heap, and the table of operations that each allocator provides.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/space.h"
#include "reader/trace/snapshot_format.h"
#include "share/protocol/snapshot.h"

enum { SIZE_CLASSES = 65, ALLOCATOR_VERSION_SIZE = 32 };

struct arena_use {
    enum arena_kind kind;
    uint64_t system_bytes; // taken from the kernel
    uint64_t used_blocks, used_bytes;
    uint64_t free_bytes; // available to any thread
    uint64_t cached_bytes; // freed, but kept in a thread's cache
    uint64_t resident_bytes; // known only in a live space
};

struct heap {
    const struct allocator *allocator; // the first that has a heap, or NULL
    VECTOR(const char *) modules; // the paths of those in which a walk has found its allocator's variables
    const char *unread; // describes an allocator that is in use, but whose heap could not be walked
    VECTOR(struct arena_use) arenas;
    struct heap_block *blocks; // the blocks in use, by address, from table_memory_new()
    size_t block_count, capacity;
    struct snapshot_sum free_by_class[SIZE_CLASSES]; // free chunks, including cached ones
    range_list accounted; // the allocator's memory, merged; only the blocks in it hold pointers
    // The first inconsistency that was found, or empty. Blocks may then be missing, or be free after all.
    struct error damage;
    uint64_t damage_at;
    // Names the allocator's version if that is newer than those whose layout is known. Damage, or the lack of
    // a heap, may then only mean that the layout has changed.
    char unknown_version[ALLOCATOR_VERSION_SIZE];
};

enum { ARENA_HEADER_WORDS = 4 };

// All that the reader knows of one allocator. Any member but the name may be zero.
struct allocator {
    const char *name;
    const char *libraries[2]; // how the file names of its libraries start
    const char *symbols[2]; // a module that exports one of these belongs to it, whatever its file name
    // The size and alignment of the address ranges that it reserves, and makes usable as an arena grows.
    uint64_t arena_size;
    // Whether such a range, of which `usable` bytes can be written, starts with these words.
    bool (*is_arena_header)(const uint64_t words[ARENA_HEADER_WORDS], uint64_t usable);
    // The size of the mapping that it made for one large block, if such a mapping starts with these words, or
    // 0.
    uint64_t (*mapped_block_size)(const uint64_t words[ARENA_HEADER_WORDS], uint64_t page_size);

    // Fills in a zeroed heap. Returns false, and leaves it without blocks, if the space has no heap of this
    // allocator.
    bool (*walk)(struct heap *heap, struct space *space);
    // Adds the words of its own structures that point to blocks, and so must not count as roots.
    void (*find_metadata)(struct space *space, range_list *words);
    // A thread that is inside the allocator may know a block only by an address outside it, such as its
    // header's. Returns that block, or ID_NONE.
    uint32_t (*block_of_handle)(const struct block_index *index, uint64_t handle);
    // Such a thread may also have taken a whole free list, whose blocks then look used. Returns the block
    // that would follow this one in such a list, or ID_NONE. Required with `block_of_handle`.
    uint32_t (*next_in_free_list)(const struct block_index *index, struct space *space, uint32_t block);
};

// Keeps only the first damage.
static inline void heap_note_damage(struct heap *heap, uint64_t address, const char *what)
{
    if (heap->damage.text[0])
        return;
    error_set(&heap->damage, "%s", what);
    heap->damage_at = address;
}

static inline void heap_deinit(struct heap *heap)
{
    table_memory_free(heap->blocks, heap->capacity * sizeof *heap->blocks);
    vector_deinit(&heap->modules);
    vector_deinit(&heap->arenas);
    vector_deinit(&heap->accounted);
}
