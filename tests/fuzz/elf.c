// Fuzzes our own ELF parsing: a module in memory, its notes, and a function's code.
#include "share/elf/build_id.h"
#include "share/elf/image.h"
#include "share/elf/thunk.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { LOADED_AT = 0x10000 };

static bool read_input(void *context, uint64_t address, void *bytes, size_t size)
{
    struct cursor input = *(const struct cursor *)context;
    cursor_take(&input, address - LOADED_AT);
    struct cursor part = cursor_take(&input, size);
    if (!part.failed && size)
        memcpy(bytes, part.at, size);
    return !part.failed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct byte_source source = {read_input, &input};
    struct elf_image image;
    if (elf_image_init(&image, &source, LOADED_AT)) {
        elf_image_find(&image, &source, "malloc");
        elf_image_symbol_count(&image, &source);
        image.gnu_hash = 0;
        elf_image_symbol_count(&image, &source);
        elf_image_find(&image, &source, "malloc");
    }
    build_id_in_notes(input);
    if (size >= FUNCTION_CODE_SLACK) {
        struct patch patch;
        struct error error;
        struct function_code function = {LOADED_AT, MINIMUM(size - FUNCTION_CODE_SLACK, 24), data};
        thunk_build(&patch, &function, 2L * LOADED_AT, (struct hook_call){(uint64_t)data[size - 1] << 28, 4},
                    &error);
    }
    return 0;
}
