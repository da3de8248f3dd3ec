#include "reader/record/rss/jvm_counters.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_FILE = 2 << 20, MAJOR_VERSION = 2 };

struct prologue {
    uint8_t magic[4], byte_order, major_version, minor_version, is_accessible;
    uint32_t used, overflow;
    uint64_t modified;
    uint32_t first_entry, entry_count;
};

struct entry {
    uint32_t size, name_at, vector_length;
    uint8_t type, flags, units, variability;
    uint32_t value_at;
};

static bool counts_survivors(const char *name)
{
    return strcmp(name, "sun.gc.metaspace.used") == 0 ||
           (fnmatch("sun.gc.generation.[01].space.?.used", name, 0) == 0 &&
            strcmp(name, "sun.gc.generation.0.space.0.used") != 0);
}

// A NUL follows the bytes.
static uint64_t sum_counters(const char *bytes, size_t size)
{
    struct prologue prologue;
    struct entry entry;
    uint64_t sum = 0, value;
    memcpy(&prologue, bytes, sizeof prologue);
    if (memcmp(prologue.magic, "\xca\xfe\xc0\xc0", 4) != 0 || prologue.major_version != MAJOR_VERSION)
        return 0;
    for (uint64_t at = prologue.first_entry; prologue.entry_count-- && at + sizeof entry <= size;
         at += entry.size) {
        memcpy(&entry, bytes + at, sizeof entry);
        if (entry.size < sizeof entry || at + entry.name_at >= size ||
            at + entry.value_at + sizeof value > size)
            break;
        memcpy(&value, bytes + at + entry.value_at, sizeof value);
        sum += entry.type == 'J' && !entry.vector_length && counts_survivors(bytes + at + entry.name_at)
                   ? value
                   : 0;
    }
    // All of them are 0 until the first collection.
    return MAXIMUM(sum, 1);
}

uint64_t jvm_surviving_bytes(const struct memory_map *map, int memory)
{
    // ZGC, whose heap is this file, counts its garbage too.
    vector_for_each(mapping, &map->mappings) {
        if (strstr(mapping->path, "/memfd:java_heap"))
            return 0;
    }
    vector_for_each(mapping, &map->mappings) {
        // Tools map the counters of other JVMs too, but only for reading.
        if (!mapping->writable || !strstr(mapping->path, "/hsperfdata_"))
            continue;
        size_t size = MINIMUM(mapping->end - mapping->start, LARGEST_FILE);
        AUTO_FREE char *bytes = must_calloc(size + 1, 1);
        return pread(memory, bytes, size, (off_t)mapping->start) == (ssize_t)size ? sum_counters(bytes, size)
                                                                                  : 0;
    }
    return 0;
}
