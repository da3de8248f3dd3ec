#include "preload/runtimes/python/code.h"

#include "preload/runtimes/python/layout.h"
#include "share/util/hash.h"

#include <string.h>

typedef void deallocator(uintptr_t object);

struct key_cache python_code_keys;
static uintptr_t watched_type;
static deallocator *original_dealloc;
static bool is_watching;

static void forget_code(uintptr_t code)
{
    if (python_code_cached_key(code))
        cache_entry_store(key_cache_entry(&python_code_keys, code), 0, 0);
    original_dealloc(code);
}

static deallocator *_Atomic *dealloc_slot(void)
{
    return (deallocator * _Atomic *)(watched_type + TYPE_DEALLOC);
}

void python_code_watch(uintptr_t code_type)
{
    if (!is_watching) {
        watched_type = code_type;
        original_dealloc = atomic_load(dealloc_slot());
        atomic_store(dealloc_slot(), forget_code);
        is_watching = true;
    }
    memset(&python_code_keys, 0, sizeof python_code_keys);
}

void python_code_unwatch(bool module_is_gone)
{
    // If another tool has wrapped our deallocator, ours stays in place.
    deallocator *ours = forget_code;
    if (is_watching &&
        (module_is_gone || atomic_compare_exchange_strong(dealloc_slot(), &ours, original_dealloc)))
        is_watching = false;
}

struct string {
    const uint8_t *data;
    size_t length, width;
    bool is_ascii;
};

static struct string string_at(uintptr_t field)
{
    enum { WIDTH_SHIFT = 2, WIDTH_MASK = 7, COMPACT = 1 << 5, ASCII = 1 << 6 };
    uintptr_t object = FIELD(uintptr_t, field, 0);
    uint8_t state = FIELD(uint8_t, object, UNICODE_STATE);
    uintptr_t data = object + python_layout.unicode_header_size;
    if (!(state & COMPACT))
        data = FIELD(uintptr_t, data, 0);
    else if (state & ASCII)
        data = object + python_layout.ascii_header_size;
    if (!data)
        return (struct string){(const uint8_t *)"", 0, 1, true};
    return (struct string){(const uint8_t *)data, FIELD(size_t, object, OBJECT_SIZE),
                           state >> WIDTH_SHIFT & WIDTH_MASK, state & ASCII};
}

static struct string line_table_of(uintptr_t code)
{
    uintptr_t bytes = FIELD(uintptr_t, code, CODE_LINE_TABLE);
    return (struct string){(const uint8_t *)(bytes + BYTES_DATA), FIELD(size_t, bytes, OBJECT_SIZE), 1};
}

uint64_t python_code_find_key(uintptr_t object)
{
    if (FIELD(uintptr_t, object, OBJECT_TYPE) != watched_type)
        return 0;
    const struct string parts[] = {string_at(object + CODE_FILE), string_at(object + CODE_QUALIFIED_NAME),
                                   line_table_of(object)};
    uint64_t key = hash_pair(FIELD(uint32_t, object, python_layout.code_first_line), 0);
    for (size_t i = 0; i < LENGTH(parts); i++)
        key = hash_bytes(key, parts[i].data, parts[i].length * parts[i].width);
    return cache_entry_store(key_cache_entry(&python_code_keys, object), object, key | 1);
}

// Each byte holds six bits, the lowest first. The number's lowest bit is its sign.
static int32_t signed_varint(const uint8_t *at, const uint8_t *end)
{
    enum { MORE = 64 };
    uint32_t value = 0;
    for (unsigned shift = 0; at < end && shift < 32; shift += 6, at++) {
        value |= (uint32_t)(*at & (MORE - 1)) << shift;
        if (!(*at & MORE))
            break;
    }
    return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

// PyCode_Addr2Line would also read tables that a debugger's thread may be in the middle of changing.
static uint32_t line_of(uintptr_t code, uintptr_t instruction)
{
    enum { STARTS_ENTRY = 128, ONE_LINE = 10, NO_COLUMNS = 13, LONG = 14 };
    struct string table = line_table_of(code);
    uint32_t line = FIELD(uint32_t, code, python_layout.code_first_line);
    uintptr_t covered = 0;
    for (const uint8_t *at = table.data, *end = at + table.length; at < end && covered <= instruction; at++) {
        if (!(*at & STARTS_ENTRY))
            continue;
        unsigned form = *at >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG)
            line += signed_varint(at + 1, end);
        else if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
        covered += (*at & 7) + 1;
    }
    return (int32_t)line < 0 ? 0 : line;
}

static uint32_t character_at(const struct string *string, size_t index)
{
    uintptr_t data = (uintptr_t)string->data;
    return string->width == 4   ? FIELD(uint32_t, data, 4 * index)
           : string->width == 2 ? FIELD(uint16_t, data, 2 * index)
                                : FIELD(uint8_t, data, index);
}

// Returns the string as UTF-8. One that is not ASCII is written backwards from `*end`, no further than
// `limit`, and `*end` moves to its start.
static const char *encode(struct string string, size_t *size, const char *limit, char **end)
{
    *size = string.length;
    if (string.is_ascii)
        return (const char *)string.data;
    char *at = *end;
    for (size_t index = string.length; index-- && at - limit >= 4;) {
        uint32_t character = character_at(&string, index);
        // Python keeps a file name's undecodable bytes as U+DC80 to U+DCFF.
        if (character < 0x80 || character - 0xdc80 < 0x80) {
            *--at = (char)character;
            continue;
        }
        unsigned more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
        for (unsigned i = 0; i < more; i++, character >>= 6)
            *--at = (char)(0x80 | (character & 0x3f));
        *--at = (char)(0xff80 >> more | character);
    }
    *size = *end - at;
    return *end = at;
}

void python_code_describe(const struct script_frame *frame, struct frame_text *text)
{
    char *end = text->space + sizeof text->space;
    text->function = encode(string_at(frame->subject + CODE_QUALIFIED_NAME), &text->function_size,
                            text->space + sizeof text->space / 2, &end);
    text->file = encode(string_at(frame->subject + CODE_FILE), &text->file_size, text->space, &end);
    text->line = line_of(frame->subject, frame->detail);
}
