#include "preload/late_allocators.h"

#include "preload/join.h"
#include "preload/system.h"
#include "share/patch/elf_image.h"

#include <string.h>

static bool read_if_mapped(void *context, uint64_t address, void *bytes, size_t size)
{
    (void)context;
    if (size > MACHINE_PAGE_SIZE || !page_is_readable(address) || !page_is_readable(address + size - 1))
        return false;
    memcpy(bytes, (const void *)address, size);
    return true;
}

void late_allocator_check(const struct session *session, const struct module_layout *layout)
{
    static const char *const prefixes[] = {ALLOCATOR_PREFIXES};
    const struct byte_source source = {read_if_mapped, NULL};
    struct elf_image image;
    if (!session->settings.join_address[0] || !elf_image_init(&image, &source, layout->header))
        return;
    for (size_t i = 0; i < LENGTH(prefixes); i++) {
        char name[32];
        stpcpy(stpcpy(name, prefixes[i]), "malloc");
        if (elf_image_find(&image, &source, name).address) {
            join_ask_hooks(session->settings.join_address, layout->start);
            return;
        }
    }
}
