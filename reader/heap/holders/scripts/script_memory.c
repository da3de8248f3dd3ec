#include "reader/heap/holders/scripts/script_memory.h"

#include "reader/heap/modules.h"

#include <string.h>

// What a line costs that is not in the cache.
enum { MISS_WORDS = 32 };

void script_memory_init(struct script_memory *memory, struct space *space)
{
    enum { LEAST_WORDS = 1 << 22, PASSES = 16 };
    *memory = (struct script_memory){space, LEAST_WORDS, NULL, must_calloc(SCRIPT_LINES, sizeof(uint64_t)),
                                     must_calloc(SCRIPT_LINES, SCRIPT_LINE)};
    vector_for_each(region, &space->regions) {
        if (region->flags & REGION_WRITABLE)
            memory->budget += region->stored_size / WORD_SIZE * PASSES;
    }
}

void script_memory_deinit(struct script_memory *memory)
{
    free(memory->tags);
    free(memory->lines);
    *memory = (struct script_memory){memory->space, .damage = memory->damage};
}

bool script_read(struct script_memory *memory, uint64_t address, void *bytes, size_t size)
{
    bool readable = script_spend(memory, 1 + size / WORD_SIZE);
    if (!readable || address >= SPACE_END) {
        memset(bytes, 0, size);
        return false;
    }
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % SCRIPT_LINE, part = MINIMUM(size - done, SCRIPT_LINE - offset);
        uint64_t start = address + done - offset, line = start / SCRIPT_LINE % SCRIPT_LINES;
        uint8_t *content = memory->lines + line * SCRIPT_LINE;
        if (memory->tags[line] != start + 1 && memory->tags[line] != start + 2) {
            memory->tags[line] = start + (space_read(memory->space, start, content, SCRIPT_LINE) ? 1 : 2);
            script_spend(memory, MISS_WORDS);
        }
        readable &= memory->tags[line] == start + 1;
        memcpy((uint8_t *)bytes + done, content + offset, part);
        done += part;
    }
    return readable;
}

bool script_literal(struct script_memory *memory, uint64_t address, char *text, size_t size)
{
    const struct region *region = space_region(memory->space, address);
    if (!region || (region->flags & (REGION_FILE | REGION_WRITABLE | REGION_SHARED)) != REGION_FILE)
        return false;
    size = MINIMUM(size, region->end - address);
    script_read(memory, address, text, size);
    return text[0] && memchr(text, 0, size);
}

const struct region *script_next_module(struct space *space, const struct region *after, const char *symbol)
{
    for (size_t i = after ? (size_t)(after - space->regions.items) + 1 : 0; i < space->regions.count; i++) {
        if (module_symbol(space, &space->regions.items[i], symbol))
            return &space->regions.items[i];
    }
    return NULL;
}
