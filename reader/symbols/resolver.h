// Turns addresses in one module into function names, files and lines.
#pragma once

#include "reader/symbols/elf_file.h"
#include "reader/symbols/ranges.h"

// Only with a size: the nearest export is not the function that an address is in.
bool is_function_symbol(const GElf_Sym *symbol);
// `name` must last.
struct range symbol_range(const GElf_Sym *symbol, const char *name);

struct resolver;

// `fd` may be -1: a debug file will do, or else `exports`, whose names must outlast it.
struct resolver *resolver_new(int fd, int root, const char *path, const struct build_id *build_id,
                              range_list exports);
// `resolver` may be NULL.
void resolver_free(struct resolver *resolver);

// What is unknown is "" or 0.
typedef void location_visitor(void *context, const char *function, const char *file, uint64_t line);

// Visits the function at this address and those inlined into it, outermost first; none if nothing is known.
void resolver_locate(struct resolver *resolver, uint64_t address, location_visitor *visit, void *context);
