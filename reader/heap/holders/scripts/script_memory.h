// Reads an interpreter's structures at random, within a budget that grows with the size of the program. A
// heap that is corrupt or hostile thus costs a bounded time.
#pragma once

#include "reader/heap/space.h"

enum { SCRIPT_LINE = SMALLEST_PAGE, SCRIPT_LINES = 1 << 12 };

struct script_memory {
    struct space *space;
    uint64_t budget; // in words; at 0 every read fails
    const char *damage; // the first inconsistency, or NULL
    uint64_t *tags; // each line's address + 1, or + 2 if it is unreadable
    uint8_t *lines;
};

void script_memory_init(struct script_memory *memory, struct space *space);
// Frees the cache. It may be called again.
void script_memory_deinit(struct script_memory *memory);

// Notes that the answer is partial. `what` must be a literal, such as "a table is larger than its block".
// Returns false.
static inline bool script_damage(struct script_memory *memory, const char *what)
{
    memory->damage = memory->damage ? memory->damage : what;
    return false;
}

// Pays for work that reads nothing. Returns false once the budget is used up.
static inline bool script_spend(struct script_memory *memory, uint64_t words)
{
    memory->budget -= MINIMUM(words, memory->budget);
    return memory->budget || script_damage(memory, "its structures do not end");
}

// Unreadable bytes become zeros, and make the result false.
bool script_read(struct script_memory *memory, uint64_t address, void *bytes, size_t size);

static inline uint64_t script_word(struct script_memory *memory, uint64_t address)
{
    uint64_t word, offset = address % SCRIPT_LINE, line = address / SCRIPT_LINE % SCRIPT_LINES;
    if (likely(memory->budget > 1 && offset <= SCRIPT_LINE - sizeof word &&
               memory->tags[line] == address - offset + 1)) {
        memory->budget--;
        __builtin_memcpy(&word, memory->lines + line * SCRIPT_LINE + offset, sizeof word);
    } else {
        script_read(memory, address, &word, sizeof word);
    }
    return word;
}

static inline uint32_t script_u32(struct script_memory *memory, uint64_t address)
{
    uint32_t value;
    script_read(memory, address, &value, sizeof value);
    return value;
}

static inline uint8_t script_u8(struct script_memory *memory, uint64_t address)
{
    uint8_t value;
    script_read(memory, address, &value, sizeof value);
    return value;
}

// Reads a C string that lies in a module's read-only data, and so is none of the program's own data. Returns
// false for any other, and for one that does not fit.
bool script_literal(struct script_memory *memory, uint64_t address, char *text, size_t size);

// Returns the first region of the next module that exports the symbol, or NULL. `after` is NULL at first.
const struct region *script_next_module(struct space *space, const struct region *after, const char *symbol);
