// What the store knows of each file of the folder, beyond one listing.
#pragma once

#include "reader/trace/folder.h"

struct item {
    struct folder_name name;
    const struct folder_entry *entry; // in the latest listing
    enum { ITEM_IN_USE, ITEM_REPLACED, ITEM_UNBEGUN } state;
    uint64_t state_since_us;
    // An ended recording has been read once if this is set.
    bool has_process;
    struct folded_process process;
    uint64_t rewritten_size, rewritten_us; // the size is 0 before the first rewrite
    bool is_at_least_size; // dropping stacks gained nothing the last time
    bool is_suspect; // a fold that it was part of has failed
    uint64_t not_before_us; // a rewrite has failed
};

// Set `directory`, and zero the rest.
struct inventory {
    int directory;
    struct folder folder;
    VECTOR(struct item) items;
    uint64_t total_bytes, used_bytes; // the second leaves out the files that only await their removal
    uint64_t largest_bytes, snapshot_bytes; // of one trace, and of all snapshots
    size_t live_count;
};

bool inventory_update(struct inventory *inventory, uint64_t now_us, struct error *error);
void inventory_deinit(struct inventory *inventory);

// Removes the file, unless another has taken its name.
bool inventory_remove(struct inventory *inventory, const struct item *item);

// A file takes whole blocks of the disk.
static inline uint64_t item_bytes(const struct item *item)
{
    return ROUND_UP(item->entry->size, 4096);
}

static inline bool item_is(const struct item *item, enum folder_kind kind)
{
    return item->state == ITEM_IN_USE && item->name.kind == kind;
}

static inline bool item_is_ended_recording(const struct item *item)
{
    return item_is(item, FOLDER_RECORDING) && item->has_process;
}
