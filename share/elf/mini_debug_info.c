#include "share/elf/mini_debug_info.h"

#include "share/util/memory.h"

#include <lzma.h>

enum { LARGEST_MIB = 256 };

bool mini_debug_info_init(struct mini_debug_info *mini, struct cursor section, struct error *error)
{
    const size_t largest = (size_t)LARGEST_MIB << 20;
    size_t size = 0;
    lzma_ret result = LZMA_BUF_ERROR;
    *mini = (struct mini_debug_info){0};
    for (size_t room = MINIMUM(16 * cursor_left(&section) + 4096, largest), tried = 0;
         result == LZMA_BUF_ERROR && tried < largest; tried = room, room = MINIMUM(4 * room, largest)) {
        free(mini->image);
        mini->image = malloc(room);
        result = mini->image
                     ? lzma_stream_buffer_decode(&(uint64_t){largest}, 0, NULL, section.at, &(size_t){0},
                                                 cursor_left(&section), mini->image, &size, room)
                     : LZMA_MEM_ERROR;
    }
    if (result == LZMA_BUF_ERROR || result == LZMA_MEM_ERROR || result == LZMA_MEMLIMIT_ERROR)
        return fail(error, "its MiniDebugInfo needs more than %d MiB, or more memory than is free",
                    LARGEST_MIB);
    mini->elf = result == LZMA_OK ? elf_memory((char *)mini->image, size) : NULL;
    return elf_kind(mini->elf) == ELF_K_ELF || fail(error, "its MiniDebugInfo is damaged");
}

void mini_debug_info_deinit(struct mini_debug_info *mini)
{
    elf_end(mini->elf);
    free(mini->image);
    *mini = (struct mini_debug_info){0};
}
