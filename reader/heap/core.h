// Loads an ELF core file, written by the kernel or by gcore, as an address space.
#pragma once

#include "reader/heap/space.h"

#include <sys/procfs.h>

struct core {
    struct space space;
    int root; // the folder below which the mapped files are looked for, or -1
    uint64_t pid;
    time_t time;
    char name[sizeof((struct elf_prpsinfo){0}.pr_fname) + 1], arguments[ELF_PRARGSZ + 1];
    struct error cut; // says how the core is truncated; empty if it is whole

    VECTOR(const char *) refused_paths; // files that are missing, or differ from the mapped ones
    VECTOR(const char *) refused_modules; // those of them that may be programs or libraries
    const char *open_path;
    int open_fd;
};

// Both descriptors must stay open. Call core_deinit() even after a failure.
bool core_init(struct core *core, int fd, int root, struct error *error);
void core_deinit(struct core *core);
