#include "reader/store/rewrites.h"

#include "reader/trace/rewrite/new_file.h"
#include "reader/trace/rewrite/rewrite.h"

#include <errno.h>
#include <fcntl.h>

static bool is_in_step(const struct step *step, const struct item *item)
{
    vector_for_each(other, &step->items) {
        if (*other == item)
            return true;
    }
    return false;
}

struct marked_range {
    struct serial_range range;
    bool is_in_step;
};

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct marked_range *)a)->range.first,
                   ((const struct marked_range *)b)->range.first);
}

// A range also spans the serials that no recording has any longer, so that there are only a few.
static void list_serials(struct overview *overview, const struct inventory *inventory,
                         const struct step *step)
{
    AUTO_FREE VECTOR(struct marked_range) ranges = {0};
    vector_for_each(item, &inventory->items) {
        if (item->state == ITEM_REPLACED || item->name.kind == FOLDER_SNAPSHOT)
            continue;
        if (item->name.kind == FOLDER_RECORDING)
            vector_push(&ranges, (struct marked_range){{item->name.serial, item->name.serial},
                                                       is_in_step(step, item)});
        vector_for_each(range, &item->entry->overview.serials)
            vector_push(&ranges, (struct marked_range){*range, is_in_step(step, item)});
    }
    vector_sort(&ranges, compare_ranges);
    for (size_t i = 0; i < ranges.count; i++) {
        if (ranges.items[i].is_in_step && i && ranges.items[i - 1].is_in_step)
            vector_last(&overview->serials)->last =
                MAXIMUM(vector_last(&overview->serials)->last, ranges.items[i].range.last);
        else if (ranges.items[i].is_in_step)
            vector_push(&overview->serials, ranges.items[i].range);
    }
}

static struct folder_name name_of_fold(const struct inventory *inventory, const struct step *step)
{
    uint64_t serial = 0, count = 0;
    vector_for_each(item, &step->items) {
        serial = MAXIMUM(serial, (*item)->name.serial);
        count += (*item)->name.kind == FOLDER_FOLDED ? (*item)->name.number : 1;
    }
    // Somebody else's file may have the name.
    while (faccessat(inventory->directory, folder_name_of(FOLDER_FOLDED, serial, count).text, F_OK,
                     AT_SYMLINK_NOFOLLOW) == 0)
        count++;
    return folder_name_of(FOLDER_FOLDED, serial, count);
}

static bool write_and_publish(const struct inventory *inventory, const struct step *step,
                              struct rewrite *rewrite, int old, struct error *error)
{
    const struct folder_name *first = &step->items.items[0]->name;
    bool is_in_place = step->items.count == 1 && (!rewrite->is_fold || first->kind == FOLDER_FOLDED);
    struct folder_name name = is_in_place ? *first : name_of_fold(inventory, step);
    struct new_file file;
    bool is_done = new_file_init(&file, inventory->directory, old, error) &&
                   rewrite_run(rewrite, file.fd, error) && new_file_sync(&file, error) &&
                   new_file_publish(&file, &name, is_in_place ? old : -1, error);
    // The writer's threads end before their file is closed.
    rewrite_deinit(rewrite);
    new_file_deinit(&file);
    return is_done;
}

bool rewrite_ended(const struct inventory *inventory, const struct step *step,
                   const struct circumstances *now, struct error *error)
{
    // A row of the table of processes takes about 20 bytes, and the index has a copy.
    enum { KEPT_BYTES_FOR_ROW = 1024, MOST_ROWS = 16384 };
    AUTO(overview) replaced = {0};
    list_serials(&replaced, inventory, step);
    struct rewrite rewrite = {step->coarseness,
                              step->kind == STEP_FOLD,
                              step->drops_stacks,
                              false,
                              now->now_us,
                              &replaced,
                              MINIMUM(now->keep_bytes / KEPT_BYTES_FOR_ROW, MOST_ROWS)};
    AUTO_FREE VECTOR(int) fds = {0};
    int failure = 0, first = -1;
    vector_for_each(item, &step->items) {
        vector_push(&fds, folder_open(inventory->directory, &(*item)->name));
        first = fds.items[0];
        failure = *vector_last(&fds) < 0 ? errno : failure;
    }
    for (size_t i = 0; i < fds.count && !failure; i++)
        rewrite_add_input(&rewrite, fds.items[i]);
    error->code = failure;
    bool is_done = failure ? fail(error, "%s", strerror(failure))
                           : write_and_publish(inventory, step, &rewrite, first, error);
    vector_for_each(fd, &fds)
        close_fd_at(fd);
    return is_done;
}
