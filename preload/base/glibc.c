#include "preload/base/glibc.h"

// pthread_atfork calls this function, which unlike pthread_atfork has been in libc itself since 2.3.2.
extern int register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                           void *module) __asm__("__register_atfork");

// glibc passes main's arguments to constructors, which may run before `environ` is set.
char **glibc_initial_environment(int argument_count, char **arguments, char **environment)
{
    // Any other array is one that setenv made, which another thread may free while we read it.
    return environment == arguments + argument_count + 1 ? environment : NULL;
}

int glibc_on_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void))
{
    return register_atfork(prepare, parent, child, NULL);
}

// From glibc 2.35 on, r_version is 2 once dlmopen has made a second namespace, and a link follows r_debug.
const struct r_debug *glibc_next_namespace(const struct r_debug *debug)
{
    return debug->r_version >= 2 ? *(const struct r_debug *const *)(debug + 1) : NULL;
}

static void never_run(void)
{
}

uintptr_t glibc_coroutine_exit(void)
{
    uintptr_t stack[16];
    ucontext_t context = {.uc_stack = {.ss_sp = stack, .ss_size = sizeof stack}};
    makecontext(&context, never_run, 0);
    return platform_context_return_address(&context);
}

size_t glibc_static_tls_size(const struct loaded_module *loader)
{
    size_t size = 0, alignment;
    void (*ask)(size_t *, size_t *) =
        (__typeof__(ask))module_symbol(loader, "_dl_get_tls_static_info").address;
    if (ask)
        ask(&size, &alignment);
    return size - MINIMUM(size, PLATFORM_GLIBC_DESCRIPTOR_SIZE);
}

// dl_iterate_phdr reports the id, but its lock may be held by a callback that waits for this thread. So this
// searches the private part of the link_map, where the id follows a copy of the segment's address and sizes.
uintptr_t glibc_tls_module_id(const struct link_map *link, const Elf64_Phdr *segment)
{
    enum { MOST_WORDS = 256 };
    struct {
        uintptr_t image, image_size, size, alignment, first_byte, offset, number;
    } fields;
    for (const uintptr_t *at = (const uintptr_t *)link; at < (const uintptr_t *)link + MOST_WORDS; at++) {
        if ((uintptr_t)at % MACHINE_MIN_PAGE_SIZE == 0 && !page_is_readable((uintptr_t)at))
            break;
        if (*at == link->l_addr + segment->p_vaddr && read_if_mapped(&fields, (uintptr_t)at, sizeof fields) &&
            fields.image_size == segment->p_filesz && fields.size == segment->p_memsz)
            return fields.number;
    }
    return 0;
}
