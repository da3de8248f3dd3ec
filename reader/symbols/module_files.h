// Opens the files of the programs' modules for the symbol worker. Processes that have loaded the same file
// share one entry, so that its debug data is read and held only once.
#pragma once

#include "reader/symbols/request.h"
#include "reader/symbols/resolver.h"

struct module_file;

// `reader` is the process to which the reference's descriptors belong. This succeeds even if the file is
// gone.
struct module_file *module_file_open(const struct module_reference *reference, pid_t reader);
// `file` may be NULL.
void module_file_close(struct module_file *file);

// Reads the symbols at the first call.
struct resolver *module_file_resolver(struct module_file *file);
