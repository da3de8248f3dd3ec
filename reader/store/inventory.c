#include "reader/store/inventory.h"

#include "reader/trace/rewrite/trace_scan.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <sys/stat.h>

void inventory_deinit(struct inventory *inventory)
{
    folder_deinit(&inventory->folder);
    vector_deinit(&inventory->items);
}

static void read_process(const struct inventory *inventory, struct item *item)
{
    struct error error;
    AUTO_CLOSE int fd = folder_open(inventory->directory, &item->name);
    if (fd < 0)
        return;
    AUTO(trace_scan) scan;
    item->has_process = trace_scan_init(&scan, fd, NULL, false, &error);
    item->process = scan.process;
    if (item->has_process)
        return;
    say("leaving %s as it is: %s", item->name.text, error.text);
    item->not_before_us = UINT64_MAX;
}

static uint64_t key_of(const struct folder_name *name)
{
    return hash_bytes(0, name->text, strlen(name->text));
}

static void add_up(struct inventory *inventory, const struct item *item)
{
    uint64_t bytes = item_bytes(item);
    inventory->total_bytes += bytes;
    if (item->state != ITEM_IN_USE)
        return;
    inventory->used_bytes += bytes;
    if (item->name.kind == FOLDER_SNAPSHOT)
        inventory->snapshot_bytes += bytes;
    else
        inventory->largest_bytes = MAXIMUM(inventory->largest_bytes, bytes);
    inventory->live_count += item->name.kind == FOLDER_RECORDING && item->entry->is_being_written;
}

bool inventory_update(struct inventory *inventory, uint64_t now_us, struct error *error)
{
    if (!folder_list(&inventory->folder, inventory->directory, error))
        return false;
    AUTO_FREE typeof(inventory->items) earlier = inventory->items;
    AUTO(id_map) indexes = {0};
    vector_for_each(item, &earlier)
        id_map_intern(&indexes, key_of(&item->name), (uint32_t)(item - earlier.items));
    *inventory = (struct inventory){inventory->directory, inventory->folder};
    const folder_entries *lists[] = {[ITEM_IN_USE] = &inventory->folder.entries,
                                     [ITEM_REPLACED] = &inventory->folder.replaced,
                                     [ITEM_UNBEGUN] = &inventory->folder.unbegun};
    for (unsigned state = 0; state < LENGTH(lists); state++) {
        vector_for_each(entry, lists[state]) {
            uint32_t index = id_map_find(&indexes, key_of(&entry->name));
            bool is_known = index != ID_NONE && earlier.items[index].state == state;
            struct item item = is_known
                                   ? earlier.items[index]
                                   : (struct item){entry->name, NULL, state, now_us, .rewritten_us = now_us};
            item.entry = entry;
            // A recording is folded only once a later listing has seen all that were created before it.
            if (is_known && item_is(&item, FOLDER_RECORDING) && !entry->is_being_written &&
                !item.has_process && item.not_before_us != UINT64_MAX)
                read_process(inventory, &item);
            add_up(inventory, &item);
            vector_push(&inventory->items, item);
        }
    }
    return true;
}

bool inventory_remove(struct inventory *inventory, const struct item *item)
{
    struct stat status;
    if (item->entry->is_being_written ||
        fstatat(inventory->directory, item->name.text, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        status.st_ino != item->entry->inode || unlinkat(inventory->directory, item->name.text, 0) != 0)
        return false;
    inventory->total_bytes -= item_bytes(item);
    return true;
}
