#include "reader/symbols/perf_map.h"

#include "share/util/hash.h"

#include <string.h>
#include <sys/stat.h>

enum { MOST_BYTES_AT_ONCE = 256 << 20 };

static void add_line(struct perf_map *map, char *line)
{
    uint64_t start = strtoull(line, &line, 16), size = strtoull(line, &line, 16);
    line += strspn(line, " \t");
    if (size && *line)
        vector_push(&map->entries, (struct range){start, start + size, (uintptr_t)must_strdup(line)});
}

void perf_map_deinit(struct perf_map *map)
{
    ranges_free_with_names(&map->entries);
    vector_deinit(&map->unnamed);
}

// The JVM writes the whole file anew each time, which shows in the last bytes that were read.
static uint64_t hash_of_end(int fd, off_t end)
{
    char bytes[256];
    off_t size = MINIMUM(end, (off_t)sizeof bytes);
    return size && pread(fd, bytes, (size_t)size, end - size) == size ? hash_bytes(0, bytes, (size_t)size)
                                                                      : 0;
}

void perf_map_update(struct perf_map *map, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return;
    if (status.st_ino != map->inode || hash_of_end(fd, map->read_up_to) != map->end_hash) {
        ranges_free_with_names(&map->entries);
        *map = (struct perf_map){.inode = status.st_ino, .unnamed = map->unnamed};
    }
    size_t size = (size_t)MINIMUM(MAXIMUM(status.st_size - map->read_up_to, 0), MOST_BYTES_AT_ONCE);
    AUTO_FREE char *text = must_calloc(size + 1, 1);
    if (pread(fd, text, size, map->read_up_to) < 0)
        return;
    // A line without its newline is still being written.
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        map->read_up_to += end + 1 - line;
        add_line(map, line);
    }
    map->end_hash = hash_of_end(fd, map->read_up_to);
}

// The newest matching entry counts, because a JIT reuses addresses.
static const char *find(const struct perf_map *map, size_t first_entry, uint64_t address)
{
    for (size_t i = map->entries.count; i-- > first_entry;) {
        const struct range *entry = &map->entries.items[i];
        if (address >= entry->start && address < entry->end)
            return (const char *)(uintptr_t)entry->value;
    }
    return NULL;
}

void perf_map_name(struct perf_map *map, const struct frame_reference *frames, size_t count,
                   perf_map_callback *callback, void *context)
{
    size_t earlier = map->unnamed.count, kept = 0;
    for (size_t i = 0; i < count; i++)
        vector_push(&map->unnamed, frames[i]);
    for (size_t i = 0; i < map->unnamed.count; i++) {
        struct frame_reference frame = map->unnamed.items[i];
        const char *name = find(map, i < earlier ? map->searched_entries : 0, frame.offset);
        if (name)
            callback(context, frame.frame, name);
        else
            map->unnamed.items[kept++] = frame;
    }
    map->unnamed.count = kept;
    map->searched_entries = map->entries.count;
}
