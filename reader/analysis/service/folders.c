#include "reader/analysis/service/folders.h"

#include "reader/analysis/load/window_bounds.h"
#include "reader/trace/folder.h"
#include "reader/trace/table_reader.h"
#include "share/util/text.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

// The traces from this long before and after the window tell its first gap and its last restart.
enum { CONTEXT_US = 60000000 };
// Symbols and the output need some.
enum { SPARE_DESCRIPTORS = 64 };

enum outcome { OPENED, CHANGED, FAILED };

// One of the names on the command line.
struct operand {
    struct trace_file file;
    bool is_folder;
    struct folder listing;
    VECTOR(struct clock_span) spans; // of the listing's entries
};

// The operands of the base, or the others.
struct side {
    struct query *query;
    bool is_base;
    VECTOR(struct operand *) operands;
    struct clock_span window;
    struct error *error;
};

static void close_file(struct trace_file *file)
{
    close_fd_at(&file->fd);
    if (file->mapping.at)
        munmap((void *)file->mapping.at, cursor_left(&file->mapping));
    if (file->folder)
        free((char *)file->name);
}

static void close_files_from(struct query *query, size_t count)
{
    while (query->files.count > count)
        close_file(&query->files.items[--query->files.count]);
}

static void service_deinit(struct service *service)
{
    if (service->snapshot.name)
        close_file(&service->snapshot);
    free(service->name);
    *service = (struct service){0};
}

void folders_close(struct query *query)
{
    close_files_from(query, 0);
    vector_deinit(&query->files);
    service_deinit(&query->services[0]);
    service_deinit(&query->services[1]);
}

// Reads no more of a trace than its start and what follows its index. Loading finds any damage again.
static struct clock_span read_span(int fd)
{
    AUTO(file_reader) file;
    struct error unused;
    struct cursor record;
    uint64_t type, start_us = 0, duration_us = 0;
    if (!file_reader_init(&file, fd, &unused))
        return (struct clock_span){0};
    while (!start_us && file_reader_next(&file, &type, &record)) {
        uint64_t time_us = cursor_varint(&record);
        start_us = type == RECORD_IMAGE ? cursor_varint(&record) - time_us : 0;
    }
    AUTO_FREE segment_list segments = index_find(&file);
    if (segments.count) {
        duration_us = vector_last(&segments)->end_us;
        file_reader_seek(&file, vector_last(&segments)->end_offset);
    }
    while (file_reader_next(&file, &type, &record))
        duration_us = type == RECORD_CHUNK ? cursor_varint(&record) : duration_us;
    start_us = MINIMUM(start_us, TRACE_LATEST_US);
    return (struct clock_span){start_us, start_us + MINIMUM(duration_us, TRACE_LATEST_US)};
}

static enum outcome failure_to_open(const struct side *side, const struct operand *folder,
                                    const struct folder_entry *entry)
{
    if (errno == ENOENT)
        return CHANGED;
    error_set(side->error, "cannot read %s/%s: %s", folder->file.name, entry->name.text, strerror(errno));
    return FAILED;
}

static bool is_recording(const struct folder_entry *entry)
{
    return entry->name.kind != FOLDER_SNAPSHOT;
}

static bool has_bounds(const struct query *query)
{
    return query->from_us || query->to_us || query->from_mark || query->to_mark;
}

static void widen(struct clock_span *span, struct clock_span part)
{
    span->start_us = span->start_us ? MINIMUM(span->start_us, part.start_us ?: UINT64_MAX) : part.start_us;
    span->end_us = MAXIMUM(span->end_us, part.end_us);
}

// Without a window all traces are loaded anyway, and loading finds their ends.
static enum outcome list_folder(struct side *side, struct operand *folder, struct clock_span *whole)
{
    if (!folder_list(&folder->listing, folder->file.fd, side->error)) {
        error_set(side->error, "cannot read %s: %s%s", folder->file.name, side->error->text,
                  errno == EACCES ? "; traces are private to the user who recorded them, so use sudo or chown"
                                  : "");
        return FAILED;
    }
    bool has_recording = false;
    folder->spans.count = 0;
    vector_for_each(entry, &folder->listing.entries) {
        struct clock_span span = {entry->overview.start_wall_us,
                                  MAXIMUM(entry->overview.start_wall_us, entry->overview.end_wall_us)};
        if (is_recording(entry) && !entry->overview.end_wall_us && has_bounds(side->query)) {
            AUTO_CLOSE int fd = folder_open(folder->file.fd, &entry->name);
            if (fd < 0)
                return failure_to_open(side, folder, entry);
            widen(&span, read_span(fd));
        }
        vector_push(&folder->spans, span);
        has_recording |= is_recording(entry);
        widen(whole, span);
    }
    if (has_recording)
        return OPENED;
    side->error->code = FOLDER_IS_EMPTY;
    error_set(side->error,
              "the folder %s has no recording of a memattach watch; wait until the watch has attached, or "
              "give other traces by their own names",
              folder->file.name);
    return FAILED;
}

static char *name_service(const struct side *side)
{
    char *names = NULL;
    vector_for_each(item, &side->operands) {
        const char *name = (*item)->file.name;
        vector_for_each(entry, &(*item)->listing.entries)
            name = entry->overview.service && *entry->overview.service ? entry->overview.service : name;
        AUTO_FREE char *earlier = names;
        names = !(*item)->is_folder || (earlier && text_equal(earlier, name))
                    ? (earlier ? must_strdup(earlier) : NULL)
                    : must_asprintf("%s%s%s", earlier ?: "", earlier ? " and " : "", name);
    }
    return names;
}

static bool is_mark(const char *text)
{
    return text && !clock_form_of(text);
}

// A mark could be in any trace, so it leaves the window open.
static bool find_window(struct side *side)
{
    struct query query = *side->query;
    struct clock_span span = query.services[side->is_base].span;
    query.from_mark = is_mark(query.from_mark) ? NULL : query.from_mark;
    query.to_mark = is_mark(query.to_mark) ? NULL : query.to_mark;
    if (!window_bounds_set(&query, NULL, side->is_base, side->error))
        return false;
    side->window = (struct clock_span){query.from_us ? span.start_us + query.from_us : 0,
                                       query.to_us ? span.start_us + query.to_us : UINT64_MAX};
    return true;
}

static struct clock_span window_with_context(const struct side *side, const struct operand *folder)
{
    uint64_t before_us = 0, after_us = UINT64_MAX - CONTEXT_US;
    for (size_t i = 0; i < folder->spans.count; i++) {
        struct clock_span span = folder->spans.items[i];
        if (!is_recording(&folder->listing.entries.items[i]))
            continue;
        if (span.start_us <= side->window.start_us)
            before_us = MAXIMUM(before_us, MINIMUM(span.end_us, side->window.start_us));
        if (span.end_us > side->window.end_us)
            after_us = MINIMUM(after_us, MAXIMUM(span.start_us, side->window.end_us));
    }
    return (struct clock_span){before_us - MINIMUM(before_us, CONTEXT_US), after_us + CONTEXT_US};
}

// A mapping keeps a replaced trace as well as a descriptor does.
static void spare_descriptor(struct trace_file *file)
{
    struct rlimit limit;
    struct stat status;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)file->fd + SPARE_DESCRIPTORS < limit.rlim_cur ||
        fstat(file->fd, &status) != 0)
        return;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file->fd, 0);
    if (bytes == MAP_FAILED)
        return;
    file->mapping = cursor_over(bytes, (size_t)status.st_size);
    close_fd_at(&file->fd);
}

static enum outcome open_entry(const struct side *side, const struct operand *folder,
                               const struct folder_entry *entry, struct trace_file *file)
{
    int fd = folder_open(folder->file.fd, &entry->name);
    if (fd < 0)
        return failure_to_open(side, folder, entry);
    const char *path = folder->file.name;
    *file = (struct trace_file){
        must_asprintf("%s%s%s", path, text_ends_with(path, "/") ? "" : "/", entry->name.text), fd,
        side->is_base, .folder = path, .is_being_written = entry->is_being_written};
    spare_descriptor(file);
    return OPENED;
}

static enum outcome add_entry(const struct side *side, const struct operand *folder,
                              const struct folder_entry *entry)
{
    struct trace_file file;
    enum outcome outcome = open_entry(side, folder, entry, &file);
    if (outcome == OPENED)
        vector_push(&side->query->files, file);
    return outcome;
}

static enum outcome add_recordings(const struct side *side, const struct operand *folder)
{
    struct clock_span needed = window_with_context(side, folder);
    enum outcome outcome = OPENED;
    for (size_t i = 0; i < folder->spans.count && outcome == OPENED; i++) {
        const struct folder_entry *entry = &folder->listing.entries.items[i];
        struct clock_span span = folder->spans.items[i];
        if (is_recording(entry) && span.start_us <= needed.end_us &&
            (entry->is_being_written || span.end_us >= needed.start_us))
            outcome = add_entry(side, folder, entry);
    }
    return outcome;
}

static bool is_snapshot_in(const struct folder_entry *entry, struct clock_span span)
{
    return !is_recording(entry) && !entry->is_being_written &&
           entry->overview.start_wall_us >= span.start_us && entry->overview.start_wall_us <= span.end_us;
}

static uint64_t read_snapshot_rss(const struct operand *folder, const struct folder_entry *entry)
{
    AUTO_CLOSE int fd = folder_open(folder->file.fd, &entry->name);
    AUTO(file_reader) file;
    struct error unused;
    struct cursor record = {0};
    uint64_t type = 0;
    bool has_record = file_reader_init(&file, fd, &unused);
    while (has_record && type != RECORD_CHUNK)
        has_record = file_reader_next(&file, &type, &record);
    if (!has_record)
        return 0;
    cursor_varint(&record);
    struct table_reader table = table_read(&record);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&table, row, METRIC_COLUMNS);) {
        if (row[METRIC_KIND] == METRIC_RSS)
            return row[METRIC_VALUE];
    }
    return 0;
}

// Returns the newest in the window, or NULL. Near a cgroup's limit all of its processes get one, a master or
// a shell too. Those count as equally new, and the largest is taken.
static const struct folder_entry *choose_snapshot(const struct side *side, const struct operand *folder)
{
    enum { TOGETHER_US = 600000000 };
    const struct folder_entry *chosen = NULL;
    vector_for_each(entry, &folder->listing.entries) {
        if (is_snapshot_in(entry, side->window) &&
            (!chosen || entry->overview.start_wall_us >= chosen->overview.start_wall_us))
            chosen = entry;
    }
    if (!chosen)
        return NULL;
    uint64_t newest_us = chosen->overview.start_wall_us, highest = 0;
    struct clock_span together = {MAXIMUM(newest_us - MINIMUM(newest_us, TOGETHER_US), side->window.start_us),
                                  newest_us};
    vector_for_each(entry, &folder->listing.entries) {
        if (entry->name.kind == FOLDER_RECORDING && entry->name.number == chosen->name.number &&
            entry->overview.start_wall_us <= newest_us)
            together.start_us = MAXIMUM(together.start_us, entry->overview.start_wall_us);
    }
    vector_for_each(entry, &folder->listing.entries) {
        uint64_t rss = is_snapshot_in(entry, together) ? read_snapshot_rss(folder, entry) : 0;
        chosen = rss > highest ? entry : chosen;
        highest = MAXIMUM(highest, rss);
    }
    return chosen;
}

static enum outcome add_snapshot(const struct side *side, const struct operand *folder)
{
    const struct folder_entry *newest = choose_snapshot(side, folder);
    if (newest)
        return add_entry(side, folder, newest);
    error_set(side->error,
              "the folder %s has no snapshot%s, so it does not say what holds the blocks; give memattach "
              "watch --snapshot-at, or leave out --by=holder",
              folder->file.name, has_bounds(side->query) ? " in that window" : "");
    return FAILED;
}

static enum outcome open_newest_snapshot(const struct side *side)
{
    const struct folder_entry *newest = NULL;
    const struct operand *owner = NULL;
    vector_for_each(item, &side->operands) {
        const struct folder_entry *chosen = choose_snapshot(side, *item);
        if (chosen && (!newest || chosen->overview.start_wall_us > newest->overview.start_wall_us)) {
            owner = *item;
            newest = chosen;
        }
    }
    return owner ? open_entry(side, owner, newest, &side->query->services[0].snapshot) : OPENED;
}

static enum outcome try_to_open(struct side *side)
{
    struct query *query = side->query;
    struct service *service = &query->services[side->is_base];
    enum outcome outcome = OPENED;
    for (size_t i = 0; i < side->operands.count && outcome == OPENED; i++) {
        struct operand *operand = side->operands.items[i];
        if (operand->is_folder)
            outcome = list_folder(side, operand, &service->span);
        else if (has_bounds(query))
            widen(&service->span, read_span(operand->file.fd));
    }
    if (outcome != OPENED)
        return outcome;
    service->name = name_service(side);
    if (!find_window(side))
        return FAILED;
    for (size_t i = 0; i < side->operands.count && outcome == OPENED; i++) {
        const struct operand *operand = side->operands.items[i];
        if (operand->is_folder)
            outcome = query->by_holder ? add_snapshot(side, operand) : add_recordings(side, operand);
    }
    return outcome != OPENED || side->is_base || query->by_holder ? outcome : open_newest_snapshot(side);
}

static bool open_side(struct side *side)
{
    enum { MOST_TRIES = 100 };
    struct query *query = side->query;
    size_t count = query->files.count;
    bool has_folder = false;
    vector_for_each(item, &side->operands)
        has_folder |= (*item)->is_folder;
    enum outcome outcome = has_folder ? CHANGED : OPENED;
    for (unsigned tries = 0; outcome == CHANGED && tries < MOST_TRIES; tries++) {
        close_files_from(query, count);
        service_deinit(&query->services[side->is_base]);
        outcome = try_to_open(side);
    }
    vector_for_each(item, &side->operands) {
        if (!(*item)->is_folder) {
            vector_push(&query->files, (*item)->file);
            (*item)->file.fd = -1;
        }
    }
    return outcome == OPENED ||
           (outcome == CHANGED && fail(side->error, "the folder's traces keep changing; try again"));
}

// The window has chosen the snapshots, which are then reported like any others.
static bool forget_window(struct query *query, struct error *error)
{
    vector_for_each(file, &query->files) {
        if (!file->folder && has_bounds(query))
            return fail(
                error, "with --by=holder, --from and --to choose a folder's snapshot; report on %s by itself",
                file->name);
    }
    query->from_us = query->to_us = 0;
    query->from_mark = query->to_mark = NULL;
    service_deinit(&query->services[0]);
    service_deinit(&query->services[1]);
    return true;
}

static bool finish_by_holder(struct query *query, struct error *error)
{
    if (!query->by_holder || (!query_has_folder(query, false) && !query_has_folder(query, true)))
        return true;
    if (is_mark(query->from_mark) || is_mark(query->to_mark))
        return fail(error,
                    "a folder's snapshot is chosen by its time, and '%s' is not a time; write it as 90s, -2h "
                    "or 03:00",
                    is_mark(query->from_mark) ? query->from_mark : query->to_mark);
    return forget_window(query, error);
}

bool folders_open(struct query *query, struct error *error)
{
    AUTO_FREE VECTOR(struct operand) operands = {0};
    vector_for_each(file, &query->files) {
        struct stat status;
        vector_push(&operands,
                    (struct operand){*file, fstat(file->fd, &status) == 0 && S_ISDIR(status.st_mode)});
    }
    query->files.count = 0;
    error->code = 0;
    bool is_open = true;
    for (int is_base = 0; is_base < 2 && is_open; is_base++) {
        struct side side = {query, is_base, .error = error};
        vector_for_each(operand, &operands) {
            if (operand->file.is_base == is_base)
                vector_push(&side.operands, operand);
        }
        is_open = open_side(&side);
        vector_deinit(&side.operands);
    }
    vector_for_each(operand, &operands) {
        close_fd_at(&operand->file.fd);
        folder_deinit(&operand->listing);
        vector_deinit(&operand->spans);
    }
    return is_open && finish_by_holder(query, error);
}
