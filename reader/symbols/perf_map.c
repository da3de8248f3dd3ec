#include "reader/symbols/perf_map.h"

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
}

void perf_map_update(struct perf_map *map, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return;
    if (status.st_ino != map->inode || status.st_size < map->read_up_to) {
        perf_map_deinit(map);
        *map = (struct perf_map){.inode = status.st_ino};
    }
    size_t size = (size_t)MINIMUM(status.st_size - map->read_up_to, MOST_BYTES_AT_ONCE);
    AUTO_FREE char *text = must_calloc(size + 1, 1);
    if (pread(fd, text, size, map->read_up_to) < 0)
        return;
    // A line without its newline is still being written.
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        map->read_up_to += end + 1 - line;
        add_line(map, line);
    }
}

const char *perf_map_find(const struct perf_map *map, uint64_t address)
{
    for (size_t i = map->entries.count; i-- > 0;) {
        const struct range *entry = &map->entries.items[i];
        if (address >= entry->start && address < entry->end)
            return (const char *)(uintptr_t)entry->value;
    }
    return NULL;
}
