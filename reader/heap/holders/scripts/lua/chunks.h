// Decides what a chunk of code is called. A program can give a chunk any name, so one is shown only if it is
// known to be no data: it is a file's, or a constant in the code, or an interpreter's or a host's own.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

void lua_chunks_init(struct lua_walk *walk);
void lua_chunks_deinit(struct lua_walk *walk);

// Takes the names in package.loaded, and package.path. All live objects have been marked.
void lua_note_modules(struct lua_walk *walk, uint32_t loaded);

// All names and literals in the code must have been noted before.
struct lua_chunk lua_chunk_of(struct lua_walk *walk, uint64_t prototype);

// Whether each part between dots is a name in the code, or the name of a chunk that has been asked for.
bool lua_is_made_of_names(const struct lua_walk *walk, const char *text);
