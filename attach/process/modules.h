// Lists the modules that a program has loaded, looks up their symbols, and caches reads of their memory.
#pragma once

#include "attach/process/libc.h"
#include "attach/process/target.h"
#include "share/elf/image.h"

enum module_role {
    ROLE_APPLICATION,
    ROLE_LIBC, // also libpthread, libdl and the vDSO
    ROLE_LOADER,
    ROLE_ALLOCATOR, // a library that brings its own malloc
    ROLE_OURS,
};

struct module {
    struct elf_image image;
    const struct mapping *mapping; // the first, or that of its data if its code has been moved
    enum module_role role;
    bool is_program, is_vdso;
};

// This structure points into itself, so it must not be moved.
struct modules {
    const struct target *target;
    struct memory_map map;
    VECTOR(struct module) list;
    const struct module *libc, *loader; // NULL if absent
    const struct libc_traits *libc_traits;
    struct byte_source source;
    struct cached_page *pages;
};

// The list is empty if the program has ended.
void modules_init(struct modules *modules, const struct target *target);
void modules_deinit(struct modules *modules);
void modules_refresh(struct modules *modules);

#define AUTO_MODULES __attribute__((cleanup(modules_deinit)))

// Call this before reading memory that may have changed.
void modules_forget_pages(struct modules *modules);
bool modules_read(struct modules *modules, uint64_t address, void *bytes, size_t size);

// Returns the module whose code contains the address, or NULL.
const struct module *modules_containing(const struct modules *modules, uint64_t address);
struct symbol module_symbol(const struct modules *modules, const struct module *module, const char *name);
// Returns the symbol from the first module of this role that has it.
struct symbol modules_symbol(const struct modules *modules, enum module_role role, const char *name);
