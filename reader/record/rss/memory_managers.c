#include "reader/record/rss/memory_managers.h"

#include "share/elf/image.h"
#include "share/util/text.h"

#include <fnmatch.h>
#include <string.h>

// What a module is, besides an enum collector.
enum { MAPPING_MALLOC = COLLECTORS, ORDINARY };

// Go asks for its heap at this address up to 1.25, and names its mappings from then on.
#define GO_HEAP_START ((uint64_t)0xc0 << 32)

static const struct {
    uint32_t kind;
    const char *file_pattern, *symbol;
} signs[] = {
    {COLLECTOR_V8, "node", "_ZN2v87Isolate10GetCurrentEv"},
    {COLLECTOR_V8, "libnode.so*"},
    {COLLECTOR_JVM, "libjvm.so"},
    {COLLECTOR_DOTNET, "libcoreclr.so", "coreclr_initialize"},
    {COLLECTOR_BEAM, "beam.smp"},
    {COLLECTOR_PHP, "libphp*", "zend_mm_get_heap"},
    {COLLECTOR_BOEHM, "libgc.so*", "GC_gcollect"},
    {COLLECTOR_RUBY, "libruby*", "rb_gc_count"},
    {MAPPING_MALLOC, "libjemalloc*", "mallctl"},
    {MAPPING_MALLOC, "libmimalloc*", "mi_malloc"},
    {MAPPING_MALLOC, NULL, "je_mallctl"},
};

static bool read_memory(void *memory, uint64_t address, void *bytes, size_t size)
{
    return pread(*(int *)memory, bytes, size, (off_t)address) == (ssize_t)size;
}

static uint32_t examine(const struct mapping *header, int memory)
{
    struct byte_source source = {read_memory, &memory};
    struct elf_image image;
    bool has_image = elf_image_init(&image, &source, header->start);
    for (size_t i = 0; i < LENGTH(signs); i++) {
        if ((signs[i].file_pattern && fnmatch(signs[i].file_pattern, path_file_name(header->path), 0) == 0) ||
            (signs[i].symbol && has_image && elf_image_find(&image, &source, signs[i].symbol).address))
            return signs[i].kind;
    }
    return ORDINARY;
}

static bool is_go_heap(const struct mapping *mapping)
{
    return (mapping->start >> 32 == GO_HEAP_START >> 32 && !mapping->inode) ||
           text_starts_with(mapping->path, "[anon: Go:");
}

void memory_managers_find(struct memory_managers *managers, const struct memory_map *map, int memory)
{
    const struct mapping *header = NULL;
    bool has_go = false;
    uint64_t code_size = 0;
    managers->has_collector = managers->has_mapping_malloc = false;
    vector_for_each(mapping, &map->mappings) {
        has_go |= is_go_heap(mapping);
        header = mapping->inode && !mapping->offset ? mapping : header;
        if (!mapping->executable || !header || header->inode != mapping->inode)
            continue;
        uint32_t kind = id_map_find(&managers->examined, mapping->inode);
        if (kind == ID_NONE)
            kind = id_map_intern(&managers->examined, mapping->inode, examine(header, memory));
        managers->has_mapping_malloc |= kind == MAPPING_MALLOC;
        // Of several, the first in the enum is likely to have the largest heap. A distribution's node is only
        // a launcher for its library.
        bool is_larger = kind == managers->collector && mapping->end - mapping->start > code_size;
        if (kind < COLLECTORS && (!managers->has_collector || kind < managers->collector || is_larger)) {
            code_size = mapping->end - mapping->start;
            managers->has_collector = true;
            managers->collector = kind;
            managers->collector_inode = mapping->inode;
        }
    }
    if (has_go && !managers->has_collector) {
        managers->has_collector = true;
        managers->collector = COLLECTOR_GO;
        managers->collector_inode = 0;
    }
}

bool collector_has_code(const struct memory_managers *managers, const struct memory_map *map,
                        uint64_t address)
{
    const struct mapping *code = managers->has_collector ? memory_map_find(map, address) : NULL;
    return code && code->inode && code->inode == managers->collector_inode;
}

bool collector_has_mapping(const struct memory_managers *managers, const struct mapping *mapping)
{
    // With compressed pointers, the JVM puts its heap below the range in which the kernel places mappings.
    // ZGC keeps it in shared memory.
    const uint64_t jvm_heap_end = (uint64_t)1 << 40;
    if (managers->has_collector && managers->collector == COLLECTOR_JVM)
        return mapping->inode ? text_starts_with(mapping->path, "/memfd:java_heap")
                              : mapping->end <= jvm_heap_end;
    return managers->has_collector && managers->collector == COLLECTOR_GO && is_go_heap(mapping);
}
