// The GNU build-id, which ties a module in memory to its file and its debug file.
// Needs no library, so preload/ may use it.
#pragma once

#include "share/util/compiler.h"
#include "share/util/cursor.h"

#include <elf.h>

struct build_id {
    uint8_t size; // 0 where the module has none
    uint8_t bytes[39];
};

static inline struct build_id build_id_from(struct cursor bytes)
{
    struct build_id id = {0};
    if (cursor_left(&bytes) <= sizeof id.bytes) {
        while (cursor_left(&bytes))
            id.bytes[id.size++] = *bytes.at++;
    }
    return id;
}

// Looks through the content of one PT_NOTE segment.
static inline struct build_id build_id_in_notes(struct cursor notes)
{
    enum { OWNER_GNU = 0x554e47 };
    while (cursor_left(&notes)) {
        uint64_t name_size = cursor_fixed(&notes, 4), size = cursor_fixed(&notes, 4);
        uint64_t type = cursor_fixed(&notes, 4);
        struct cursor name = cursor_take(&notes, ROUND_UP(name_size, 4));
        struct cursor content = cursor_take(&notes, ROUND_UP(size, 4));
        if (type == NT_GNU_BUILD_ID && name_size == 4 && cursor_fixed(&name, 4) == OWNER_GNU)
            return build_id_from(cursor_take(&content, size));
    }
    return (struct build_id){0};
}

static inline bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
    return __builtin_memcmp(a, b, sizeof *a) == 0;
}
