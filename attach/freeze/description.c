#include "attach/freeze/description.h"

#include "share/util/files.h"
#include "share/util/text.h"

#include <dirent.h>
#include <errno.h>
#include <sys/mman.h>

static bool cannot_describe(struct error *error)
{
    return fail(error, "we cannot describe it to the reader: %s; check memattach's own limits",
                strerror(errno));
}

bool description_init(struct description *description, struct error *error)
{
    *description = (struct description){memfd_create("description", MFD_CLOEXEC), (uint64_t)getpagesize()};
    return description->fd >= 0 || cannot_describe(error);
}

void description_deinit(struct description *description)
{
    close_fd_at(&description->fd);
    vector_deinit(&description->threads);
    vector_deinit(&description->saved);
    vector_deinit(&description->own);
    vector_deinit(&description->kernel_words);
}

void description_add_thread(struct description *description, pid_t tid, const struct activity *asleep,
                            const struct cpu_registers *registers)
{
    struct thread_registers thread = {.tid = (uint64_t)tid};
    struct cpu_extended_state vectors;
    if (registers) {
        registers_set_general(&thread, &registers->user);
    } else {
        thread.sp = asleep->sp;
        thread.syscall = asleep->call.syscall.number;
        memcpy(thread.words, asleep->call.syscall.arguments, sizeof asleep->call.syscall.arguments);
        registers_set_pc(&thread, asleep->pc);
    }
    if (registers && cpu_get_extended_state(tid, &vectors))
        registers_set_vectors(&thread, vectors.bytes, vectors.size);
    vector_push(&description->threads, thread);
}

// A timer has a line "signal: NUMBER/VALUE".
static void add_timer_values(struct description *description, pid_t id)
{
    AUTO_FREE char *timers = proc_read(id, "timers", NULL);
    for (char *at = timers; at && (at = strstr(at, "\nsignal: ")) && (at = strchr(at, '/'));)
        vector_push(&description->kernel_words, strtoull(at + 1, &at, 16));
}

static void add_epoll_data(struct description *description, pid_t id)
{
    static const char label[] = " data:";
    AUTO_FREE char *path = must_asprintf("/proc/%d/fd", id);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char link[32] = "";
        if (readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) < 0 ||
            !text_equal(link, "anon_inode:[eventpoll]"))
            continue;
        AUTO_FREE char *name = must_asprintf("fdinfo/%s", entry->d_name);
        AUTO_FREE char *details = proc_read(id, name, NULL);
        for (char *at = details; at && (at = strstr(at, label));)
            vector_push(&description->kernel_words, strtoull(at + strlen(label), &at, 16));
    }
    closedir(folder);
}

void description_add_kernel_words(struct description *description, const struct target *target)
{
    add_epoll_data(description, target_view(target));
    add_timer_values(description, target_view(target));
}

bool description_store(struct description *description, const struct target *target,
                       const struct frozen_region *region, struct range part)
{
    enum { STEP = 256 << 10 };
    AUTO_FREE uint8_t *bytes = must_reallocarray(NULL, MINIMUM(part.end - part.start, STEP), 1);
    // What cannot be read stays zero, such as the part of a mapping beyond the end of its file.
    for (uint64_t at = part.start; at < part.end; at += STEP) {
        ssize_t got = pread(target->memory, bytes, MINIMUM(part.end - at, STEP), (off_t)at);
        if (got > 0 && pwrite(description->fd, bytes, (size_t)got,
                              (off_t)(region->saved_at + at - region->start)) != got)
            return false;
    }
    return true;
}

void description_add_saved(struct description *description, const struct freeze_mapping *mapping)
{
    description->size += mapping->region.end - mapping->region.start;
    vector_push(&description->saved, *mapping);
}

bool description_save(struct description *description, const struct target *target,
                      const struct freeze_mapping *mapping)
{
    struct freeze_mapping saved = *mapping;
    saved.region.saved_at = description->size;
    saved.region.flags &= ~(uint64_t)REGION_NO_POINTERS;
    description_add_saved(description, &saved);
    return description_store(description, target, &saved.region,
                             (struct range){saved.region.start, saved.region.end});
}

struct tables {
    VECTOR(struct frozen_region) regions;
    VECTOR(char) text;
};

// Adds the part of the mapping that lies after the earlier regions and before `end`.
static void add_region(struct tables *tables, const struct freeze_mapping *mapping, uint64_t end)
{
    struct frozen_region region = mapping->region;
    size_t length = strlen(mapping->path) + 1;
    uint64_t start = MAXIMUM(region.start, tables->regions.count ? vector_last(&tables->regions)->end : 0);
    region.file_offset += start - region.start;
    region.start = start;
    region.end = MINIMUM(region.end, end);
    region.path_at = tables->text.count;
    if (region.start >= region.end)
        return;
    vector_push(&tables->regions, region);
    vector_reserve(&tables->text, tables->text.count + length);
    memcpy(tables->text.items + tables->text.count, mapping->path, length);
    tables->text.count += length;
}

#define write_table(fd, vector) write_fully(fd, (vector)->items, (vector)->count * sizeof *(vector)->items)

bool description_finish(struct description *description, const struct freeze_map *map, struct error *error)
{
    struct tables tables = {0};
    size_t next = 0;
    vector_for_each(mapping, &map->mappings) {
        for (; next < description->saved.count &&
               description->saved.items[next].region.start < mapping->region.end;
             next++) {
            add_region(&tables, mapping, description->saved.items[next].region.start);
            add_region(&tables, &description->saved.items[next], UINT64_MAX);
        }
        add_region(&tables, mapping, UINT64_MAX);
    }
    for (; next < description->saved.count; next++)
        add_region(&tables, &description->saved.items[next], UINT64_MAX);
    struct frozen_header header = {
        description->size,       description->threads.count,      tables.regions.count,
        description->own.count,  description->kernel_words.count, tables.text.count,
        description->is_running, description->shared_room};
    int fd = description->fd;
    bool written = pwrite(fd, &header, sizeof header, 0) == sizeof header &&
                   lseek(fd, (off_t)header.tables_at, SEEK_SET) > 0 &&
                   write_table(fd, &description->threads) && write_table(fd, &tables.regions) &&
                   write_table(fd, &description->own) && write_table(fd, &description->kernel_words) &&
                   write_table(fd, &tables.text);
    vector_deinit(&tables.regions);
    vector_deinit(&tables.text);
    return written || cannot_describe(error);
}
