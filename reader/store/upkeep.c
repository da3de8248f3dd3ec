#include "reader/store/upkeep.h"

#include "reader/store/rewrites.h"
#include "reader/trace/rewrite/live_trace.h"
#include "reader/trace/rewrite/new_file.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    // A copy of the folder that began before a fold still needs the recordings, so they stay this long.
    COPY_US = 60000000,
    MOST_AWAITING_REMOVAL = 1024,
    RETRY_US = 3000000,
    // A report reads up to this much of one trace before it turns to the index, and this much in all within a
    // second or two.
    MOST_READ_OF_ONE = 8 << 20,
    MOST_READ = 16 << 20,
};

void upkeep_deinit(struct upkeep *upkeep)
{
    inventory_deinit(&upkeep->inventory);
}

// There must be room to write the largest trace anew, and for what the readers add meanwhile.
static bool passes_tenths(const struct upkeep *upkeep, uint64_t bytes, unsigned tenths)
{
    return bytes + upkeep->inventory.largest_bytes > upkeep->keep_bytes / 10 * tenths;
}

uint64_t upkeep_headroom(const struct upkeep *upkeep)
{
    uint64_t bytes = upkeep->inventory.total_bytes + upkeep->inventory.largest_bytes;
    return upkeep->keep_bytes - MINIMUM(upkeep->keep_bytes, bytes);
}

static bool disk_is_nearly_full(const struct inventory *inventory)
{
    struct statvfs disk;
    return fstatvfs(inventory->directory, &disk) == 0 && disk.f_blocks &&
           (uint64_t)disk.f_bavail * disk.f_frsize < 2 * inventory->largest_bytes + FOLDER_LEAST_KEEP / 4;
}

static void remove_needless(struct upkeep *upkeep, uint64_t now_us, bool is_urgent)
{
    struct inventory *inventory = &upkeep->inventory;
    size_t left = inventory->folder.replaced.count;
    bool is_synced = false;
    new_file_remove_stale(inventory->directory);
    vector_for_each(item, &inventory->items) {
        bool is_old = now_us - item->state_since_us > COPY_US;
        bool is_in_the_way =
            is_urgent || left > MOST_AWAITING_REMOVAL || passes_tenths(upkeep, inventory->total_bytes, 8);
        if (item->state == ITEM_IN_USE || !(is_old || (item->state == ITEM_REPLACED && is_in_the_way)))
            continue;
        // After a power cut, the folded trace must be there if its recordings are not.
        if (!is_synced)
            fsync(inventory->directory);
        is_synced = true;
        left -= inventory_remove(inventory, item) && item->state == ITEM_REPLACED;
    }
}

static struct circumstances judge(const struct upkeep *upkeep, uint64_t now_us, bool is_last,
                                  bool is_disk_full)
{
    const struct inventory *inventory = &upkeep->inventory;
    uint64_t read_bytes = 0;
    vector_for_each(entry, &inventory->folder.entries)
        read_bytes += entry->name.kind == FOLDER_SNAPSHOT ? 0 : MINIMUM(entry->size, MOST_READ_OF_ONE);
    enum pressure pressure = passes_tenths(upkeep, inventory->used_bytes, 7) ? PRESSURE_HARD
                             : read_bytes > MOST_READ || is_disk_full        ? PRESSURE_SOFT
                                                                             : PRESSURE_NONE;
    return (struct circumstances){
        now_us, upkeep->keep_bytes, pressure,
        !pressure && !passes_tenths(upkeep, inventory->used_bytes, 3) && read_bytes < MOST_READ / 2, is_last};
}

static void note_rewrite(const struct upkeep *upkeep, const struct step *step, uint64_t now_us)
{
    struct item *item = step->items.items[0];
    struct stat status;
    if (fstatat(upkeep->inventory.directory, item->name.text, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    item->rewritten_size = (uint64_t)status.st_size;
    item->rewritten_us = now_us;
    item->is_at_least_size =
        step->drops_stacks && item->rewritten_size > item->entry->size - item->entry->size / 32;
}

static void tell_of_failure(struct upkeep *upkeep, const struct error *error)
{
    if (error->code != upkeep->told_failure)
        say("cannot tidy the folder: %s; nothing is lost, and it will be tried again", error->text);
    upkeep->told_failure = error->code;
}

static void note_failure(struct upkeep *upkeep, const struct step *step, const struct error *error,
                         uint64_t now_us)
{
    // A reader that has just ended is no failure.
    if (error->code && error->code != ESRCH)
        tell_of_failure(upkeep, error);
    else if (!error->code && step->items.count == 1)
        say("leaving %s as it is: %s", step->items.items[0]->name.text, error->text);
    vector_for_each(item, &step->items) {
        (*item)->is_suspect |= !error->code;
        if (error->code && error->code != ESRCH)
            (*item)->not_before_us = now_us + (error->code == ETIMEDOUT ? COPY_US : RETRY_US);
        else if (step->items.count == 1)
            (*item)->not_before_us = error->code ? now_us + RETRY_US / 16 : UINT64_MAX;
    }
}

static bool carry_out(struct upkeep *upkeep, const struct step *step, const struct circumstances *now,
                      struct error *error)
{
    const struct item *item = step->items.items[0];
    if (step->kind == STEP_REMOVE) {
        if (item_bytes(item) > upkeep->keep_bytes / 2)
            say("removing %s, since its %s are more than half of --keep", item->name.text,
                human_bytes(item->entry->size).text);
        return inventory_remove(&upkeep->inventory, item) || fail(error, "it cannot be removed");
    }
    if (!item->entry->is_being_written)
        return rewrite_ended(&upkeep->inventory, step, now, error);
    error->code = upkeep->ask_writer(upkeep->context, upkeep->inventory.directory, item->entry,
                                     step->drops_stacks ? DROP_STACKS : step->coarseness);
    return !error->code || fail(error, "%s: %s", item->name.text, strerror(error->code));
}

static void check_bound(struct upkeep *upkeep)
{
    const struct inventory *inventory = &upkeep->inventory;
    if (inventory->total_bytes <= upkeep->keep_bytes || upkeep->told_of_bound || upkeep->told_failure)
        return;
    upkeep->told_of_bound = true;
    say("the folder takes %s, and cannot be made smaller while %zu processes are recorded; raise --keep",
        human_bytes(inventory->total_bytes).text, inventory->live_count);
}

bool upkeep_step(struct upkeep *upkeep, uint64_t now_us, bool is_last)
{
    struct error error = {""};
    if (!inventory_update(&upkeep->inventory, now_us, &error)) {
        error.code = EIO;
        tell_of_failure(upkeep, &error);
        return false;
    }
    bool is_disk_full = disk_is_nearly_full(&upkeep->inventory), has_unread = false;
    remove_needless(upkeep, now_us, is_last || is_disk_full);
    // Recordings that have just ended are weighed in the next step.
    vector_for_each(item, &upkeep->inventory.items)
        has_unread |= item_is(item, FOLDER_RECORDING) && !item->entry->is_being_written &&
                      !item->has_process && !item->not_before_us;
    struct circumstances now = judge(upkeep, now_us, is_last, is_disk_full);
    if (has_unread && !upkeep->has_waited)
        return upkeep->has_waited = true;
    AUTO(step) step = choose_step(&upkeep->inventory, &now);
    upkeep->has_waited = false;
    if (!step.kind) {
        check_bound(upkeep);
        return false;
    }
    if (carry_out(upkeep, &step, &now, &error)) {
        note_rewrite(upkeep, &step, now_us);
        upkeep->told_failure = 0;
    } else {
        note_failure(upkeep, &step, &error, now_us);
    }
    return true;
}
