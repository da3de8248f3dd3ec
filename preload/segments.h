// The program headers of a module whose ELF header the loader has mapped, and its list vouches for.
#pragma once

#include "preload/system.h"

#include <elf.h>

struct loaded_segments {
    const Elf64_Phdr *first, *end;
    uintptr_t bias;
};

static inline struct loaded_segments loaded_segments_at(uintptr_t header)
{
    const Elf64_Ehdr *file = (const Elf64_Ehdr *)header;
    const Elf64_Phdr *first = (const Elf64_Phdr *)(header + file->e_phoff), *end = first + file->e_phnum;
    uintptr_t lowest = UINTPTR_MAX;
    for (const Elf64_Phdr *segment = first; segment < end; segment++) {
        if (segment->p_type == PT_LOAD)
            lowest = MINIMUM(lowest, ROUND_DOWN(segment->p_vaddr, MACHINE_PAGE_SIZE));
    }
    return (struct loaded_segments){first, end, header - lowest};
}

// The PROT_ bits that this range has once the module is relocated; 0 unless one segment holds it all.
static inline int loaded_protection(const struct loaded_segments *segments, uintptr_t address, size_t size)
{
    int protection = 0, taken_away = 0;
    for (const Elf64_Phdr *segment = segments->first; segment < segments->end; segment++) {
        uintptr_t start = segments->bias + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && address >= start && address < end && size <= end - address)
            protection = (segment->p_flags & PF_R ? PROT_READ : 0) |
                         (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_GNU_RELRO && address + size > ROUND_DOWN(start, MACHINE_PAGE_SIZE) &&
            address < ROUND_DOWN(end, MACHINE_PAGE_SIZE))
            taken_away = PROT_WRITE;
    }
    return protection & ~taken_away;
}
