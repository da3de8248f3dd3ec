// Moves its code to other memory, as programs do to get huge pages. Its ELF header, its data and an allocator
// that is linked in may move too.
// build: gcc -O2 -g
// build: gcc -O2 -g -no-pie -Wl,-z,noseparate-code -DTO_FILE
// build: gcc -O2 -g -pthread -Wl,-z,noseparate-code -DWITH_DATA -l:libjemalloc_pic.a -lm
// build: gcc -O2 -g -DLIBC_TOO
// expect: leak_from_moved_code 5000
#include "target.h"

#include <link.h>
#include <sys/mman.h>

static void move(uintptr_t start, uintptr_t end, int protection)
{
    start &= ~4095UL;
    size_t size = (end - start + 4095) & ~4095UL;
#ifdef TO_FILE
    int fd = memfd_create("text", 0), flags = MAP_SHARED;
    CHECK(ftruncate(fd, (off_t)size) == 0);
#else
    int fd = -1, flags = MAP_PRIVATE | MAP_ANONYMOUS;
#endif
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    CHECK(copy != MAP_FAILED);
    memcpy(copy, (void *)start, size);
#ifdef TO_FILE
    CHECK(munmap(copy, size) == 0 &&
          mmap((void *)start, size, protection, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED);
#else
    CHECK(mprotect(copy, size, protection) == 0 &&
          mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED);
#endif
}

static int move_module(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    int is_wanted = !*module->dlpi_name;
#ifdef LIBC_TOO
    is_wanted |= strstr(module->dlpi_name, "/libc.so") != NULL;
#endif
    for (const ElfW(Phdr) *segment = module->dlpi_phdr;
         is_wanted && segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            move(start, start + segment->p_memsz, PROT_READ | PROT_EXEC);
#ifdef WITH_DATA
        else if (segment->p_type == PT_LOAD)
            move(start, start + segment->p_memsz, PROT_READ | PROT_WRITE);
#endif
    }
    return 0;
}

FRAME void leak_from_moved_code(void)
{
    keep(malloc(5000));
}

int main(void)
{
    dl_iterate_phdr(move_module, NULL);
    begin();
    leak_from_moved_code();
    return finish();
}
