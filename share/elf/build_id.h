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

struct elf_note {
    uint64_t type;
    struct cursor owner, content;
};

// Takes the next note from the content of a PT_NOTE segment. A note that is cut short fails `notes`.
static inline bool elf_note_next(struct cursor *notes, struct elf_note *note)
{
    if (!cursor_left(notes))
        return false;
    uint64_t owner_size = cursor_fixed(notes, 4), size = cursor_fixed(notes, 4),
             type = cursor_fixed(notes, 4);
    struct cursor owner = cursor_take(notes, ROUND_UP(owner_size, 4));
    struct cursor content = cursor_take(notes, ROUND_UP(size, 4));
    *note = (struct elf_note){type, cursor_take(&owner, owner_size), cursor_take(&content, size)};
    return !notes->failed;
}

// Searches the content of one PT_NOTE segment.
static inline struct build_id build_id_in_notes(struct cursor notes)
{
    enum { OWNER_GNU = 0x554e47 };
    for (struct elf_note note; elf_note_next(&notes, &note);) {
        if (note.type == NT_GNU_BUILD_ID && cursor_left(&note.owner) == 4 &&
            cursor_fixed(&note.owner, 4) == OWNER_GNU)
            return build_id_from(note.content);
    }
    return (struct build_id){0};
}

static inline bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
    return __builtin_memcmp(a, b, sizeof *a) == 0;
}
