#include "preload/runtimes/lua/names.h"

#include "preload/runtimes/lua/vm.h"
#include "share/protocol/runtimes/lua.h"
#include "share/util/hash.h"

#include <string.h>

enum { MAX_FUNCTION_NAME = 200 };

uint64_t lua_chunk_key(const char *chunk)
{
    const char *file = lua_file_of(chunk);
    return hash_bytes(0, file, strnlen(file, WIRE_MAX_PATH));
}

uint64_t lua_site_key(uint64_t chunk_key, const struct lua_site *site)
{
    return hash_pair(chunk_key, (uint64_t)site->first_line << 32 | site->line);
}

void lua_describe_site(const struct lua_site *site, const char *name, bool is_trace, struct frame_text *text)
{
    char *end = text->space;
    if (!site->first_line) {
        end = stpcpy(end, "main chunk");
    } else if (name && *name && *name != '?') {
        size_t size = strnlen(name, MAX_FUNCTION_NAME);
        memcpy(end, name, size);
        end += size;
    } else {
        end = write_decimal(stpcpy(end, "function@"), site->first_line);
    }
    if (is_trace)
        end = stpcpy(end, LUA_TRACE_MARK);
    text->function = text->space;
    text->function_size = (size_t)(end - text->space);
    text->file = lua_file_of(site->chunk);
    text->file_size = strnlen(text->file, WIRE_MAX_PATH);
    text->line = site->line;
}

bool lua_describe_label(const struct script_frame *frame, struct frame_text *text)
{
    if (frame->key != LUA_FRAME_INTERNAL && frame->key != LUA_FRAME_HOST)
        return false;
    text->function = frame->key == LUA_FRAME_INTERNAL || lua_vm.is_own_program ? "INTERNAL" : "[C API]";
    text->function_size = strlen(text->function);
    return true;
}
