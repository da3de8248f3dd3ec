// Turns addresses in one module into function names, files and lines.
#pragma once

#include "reader/symbols/debug_file.h"
#include "share/util/ranges.h"

// A symbol without a size does not count, because the nearest export need not be the function that an address
// is in.
bool is_function_symbol(const GElf_Sym *symbol);
// The range points to `name`, which must outlive it.
struct range symbol_range(const GElf_Sym *symbol, const char *name);

struct resolver;

// Takes over `file`. If that is missing, the resolver uses a debug file, or else `exports`, whose names must
// outlive it.
struct resolver *resolver_new(struct located_file file, const struct debug_search *search,
                              range_list exports);
// `resolver` may be NULL.
void resolver_free(struct resolver *resolver);

// An unknown name is "", and an unknown line is 0.
typedef void location_callback(void *context, const char *function, const char *file, uint64_t line);

// Calls back for the function at this address and for each one inlined into it, outermost first. Makes no
// call if nothing is known.
void resolver_locate(struct resolver *resolver, uint64_t address, location_callback *callback, void *context);

bool resolver_has_lines(const struct resolver *resolver);

// Says why debug data of the module could not be read so far. Returns NULL if it could, or if there is none.
const char *resolver_problem(struct resolver *resolver);

// Returns the note that tells the user of such a problem, which the caller frees. It ends in the problem.
char *unread_debug_data_note(const char *path, const char *problem);
