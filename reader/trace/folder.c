#include "reader/trace/folder.h"

#include "reader/trace/file_reader.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

typedef VECTOR(struct folder_name) name_list;

enum outcome { LISTED, CHANGED, FAILED };

static void entries_deinit(folder_entries *entries)
{
    vector_for_each(entry, entries)
        overview_deinit(&entry->overview);
    vector_deinit(entries);
}

void folder_deinit(struct folder *folder)
{
    entries_deinit(&folder->entries);
    entries_deinit(&folder->replaced);
    entries_deinit(&folder->unbegun);
}

static void add_name(void *names, const struct folder_name *name)
{
    vector_push((name_list *)names, *name);
}

static int compare_names(const void *first, const void *second)
{
    const struct folder_name *a = first, *b = second;
    return COMPARE(a->serial, b->serial) ?: COMPARE(a->kind, b->kind) ?: COMPARE(a->number, b->number);
}

static void *find_name(const struct folder_name *name, const void *items, size_t count, size_t size)
{
    return count ? bsearch(name, items, count, size, compare_names) : NULL;
}

// Returns the list that the file belongs in, or NULL if it is not ours.
static folder_entries *read_overview(struct folder *folder, struct folder_entry *entry, int fd)
{
    struct file_reader file;
    struct error unused;
    struct cursor record;
    uint64_t type = 0;
    bool is_trace = file_reader_init(&file, fd, &unused), is_snapshot = entry->name.kind == FOLDER_SNAPSHOT;
    bool has_record = is_trace && file_reader_next(&file, &type, &record);
    while (is_snapshot && has_record && type != RECORD_IMAGE)
        has_record = file_reader_next(&file, &type, &record);
    if (has_record && is_snapshot) {
        cursor_varint(&record);
        entry->overview.start_wall_us = cursor_varint(&record);
    } else if (has_record && type == RECORD_OVERVIEW) {
        overview_read(&entry->overview, &record);
    }
    bool is_unbegun = !has_record && (is_trace ? file.state != FILE_DAMAGED : !entry->size);
    file_reader_deinit(&file);
    if (has_record && (is_snapshot || type == RECORD_OVERVIEW) && !record.failed)
        return &folder->entries;
    overview_deinit(&entry->overview);
    return is_unbegun ? &folder->unbegun : NULL;
}

static struct folder_entry *find_earlier(const struct folder *earlier, const struct folder_entry *entry)
{
    struct folder_entry *found =
        find_name(&entry->name, earlier->entries.items, earlier->entries.count, sizeof *entry)
            ?: find_name(&entry->name, earlier->replaced.items, earlier->replaced.count, sizeof *entry);
    return found && found->inode == entry->inode && found->size <= entry->size ? found : NULL;
}

static enum outcome add_entry(struct folder *folder, struct folder *earlier, int directory,
                              const struct folder_name *name)
{
    struct stat status;
    AUTO_CLOSE int fd = folder_open(directory, name);
    if (fd < 0)
        return errno == ELOOP ? LISTED : errno == ENOENT ? CHANGED : FAILED;
    bool is_being_written = folder_file_is_being_written(fd);
    if (fstat(fd, &status) != 0)
        return FAILED;
    // A reader that has just put a coarser trace in this one's place no longer holds this one.
    AUTO_CLOSE int named = is_being_written ? -1 : folder_open(directory, name);
    if (!is_being_written && !same_file(fd, named))
        return CHANGED;
    struct folder_entry entry = {*name, {0}, is_being_written, (uint64_t)status.st_size, status.st_ino};
    struct folder_entry *known = find_earlier(earlier, &entry);
    folder_entries *list = known ? &folder->entries : read_overview(folder, &entry, fd);
    if (known) {
        entry.overview = known->overview;
        known->overview = (struct overview){0};
    }
    if (list)
        vector_push(list, entry);
    return LISTED;
}

static bool is_replaced(const struct folder_entry *entry, const folder_entries *folded)
{
    vector_for_each(other, folded) {
        bool is_larger = entry->name.kind == FOLDER_FOLDED ? other->name.number > entry->name.number
                                                           : entry->name.kind == FOLDER_RECORDING;
        if (is_larger && overview_has_serial(&other->overview, entry->name.serial))
            return true;
    }
    return false;
}

static void set_replaced_apart(struct folder *folder)
{
    AUTO_FREE folder_entries folded = {0};
    size_t count = 0;
    vector_for_each(entry, &folder->entries) {
        if (entry->name.kind == FOLDER_FOLDED)
            vector_push(&folded, *entry);
    }
    vector_for_each(entry, &folder->entries) {
        if (is_replaced(entry, &folded))
            vector_push(&folder->replaced, *entry);
        else
            folder->entries.items[count++] = *entry;
    }
    folder->entries.count = count;
}

static enum outcome try_to_list(struct folder *folder, struct folder *earlier, int directory,
                                struct error *error)
{
    AUTO_FREE name_list names = {0}, later = {0};
    if (!folder_visit_names(directory, add_name, &names) ||
        !folder_visit_names(directory, add_name, &later)) {
        error_set(error, "%s", strerror(errno));
        return FAILED;
    }
    vector_sort(&names, compare_names);
    // The first reading may have missed both a new folded trace and the recordings that it replaced.
    vector_for_each(name, &later) {
        if (name->kind == FOLDER_FOLDED && !find_name(name, names.items, names.count, sizeof *name))
            return CHANGED;
    }
    for (size_t i = 0; i < names.count; i++) {
        // So may a name that was renamed over meanwhile be read twice.
        if (i && text_equal(names.items[i - 1].text, names.items[i].text))
            continue;
        enum outcome outcome = add_entry(folder, earlier, directory, &names.items[i]);
        if (outcome == FAILED)
            error_set(error, "%s: %s", names.items[i].text, strerror(errno));
        if (outcome != LISTED)
            return outcome;
    }
    set_replaced_apart(folder);
    return LISTED;
}

bool folder_list(struct folder *folder, int directory, struct error *error)
{
    enum { MOST_TRIES = 1000 };
    enum outcome outcome = CHANGED;
    for (unsigned tries = 0; outcome == CHANGED && tries < MOST_TRIES; tries++) {
        AUTO(folder) earlier = *folder;
        *folder = (struct folder){0};
        outcome = try_to_list(folder, &earlier, directory, error);
    }
    if (outcome != LISTED)
        folder_deinit(folder);
    return outcome == LISTED || (outcome == CHANGED && fail(error, "its files keep changing; try again"));
}
