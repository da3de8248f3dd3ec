// Makes a space of an ELF core file, from the kernel or from gcore.
#pragma once

#include "reader/heap/space.h"

#include <sys/procfs.h>

struct core {
    struct space space;
    int root; // where the files that it had mapped are looked for; -1 for nowhere
    uint64_t pid;
    time_t time;
    char name[sizeof((struct elf_prpsinfo){0}.pr_fname) + 1], arguments[ELF_PRARGSZ + 1];
    struct error cut; // empty for a whole core

    VECTOR(const char *) refused_paths; // missing, or not the files that were mapped
    const char *open_path;
    int open_fd;
};

// Both descriptors must stay open. deinit must follow either way.
bool core_init(struct core *core, int fd, int root, struct error *error);
void core_deinit(struct core *core);
