#include "reader/heap/holders/scripts/python/layout.h"

#include "reader/heap/modules.h"
#include "share/util/text.h"

// clang-format off
static const struct python_layout layouts[] = {
    //   interpreter      thread                  frame                          generator   code..values str    type
    {11,  40,    0,   16, 56, 128, 224, true,  8,  0, 32, 48, 24, 40, 72, false, 80, 75, 1,  56, 24, 0,  48, 72, 848},
    {12,  40,    0,   72, 56, 112, 208, true,  0, 16,  0,  8, 40, 48, 72, false, 72, 67, 1,  52, 24, 0,  40, 56, 856},
    {13, 632, 7264, 7344, 72, 128, 208, false, 0, 16,  0,  8, 40, 48, 72, false, 72, 67, 1,  52, 24, 8,  40, 56, 856},
    {14, 808, 7272, 7344, 72, 128, 208, false, 0, 16,  0,  8, 40, 48, 80, true,  72, 67, 1,  52, 32, 8,  40, 56, 856},
    {15, 936, 7264, 7336, 72, 152, 232, false, 0, 16,  0,  8, 40, 48, 80, true,  72, 67, 5,  52, 32, 8,  40, 56, 864},
};
// clang-format on

// Layouts still change among the releases that lead to a new version.
static bool choose_layout(struct python_build *build, uint64_t version)
{
    enum { FINAL_RELEASE = 0xf0 };
    for (size_t i = 0; i < LENGTH(layouts) && (version & 0xffff) >= FINAL_RELEASE; i++) {
        if (version >> 16 == (3U << 8 | layouts[i].minor_version))
            build->layout = layouts[i];
    }
    return build->layout.minor_version;
}

// An executable may have its own copy of a library's variable, and only that one is in use.
struct range python_variable(struct space *space, const struct region *module, const char *name)
{
    const struct byte_source source = space_bytes(space);
    struct elf_image image;
    struct symbol found = {0};
    for (const struct region *at = NULL; (at = script_next_module(space, at, name));) {
        if ((at != module || !found.address) && elf_image_init(&image, &source, at->start))
            found = elf_image_find(&image, &source, name);
    }
    return (struct range){found.address, found.address + found.size};
}

bool python_build_find(struct python_build *build, struct script_memory *memory)
{
    struct space *space = memory->space;
    const struct region *module = script_next_module(space, NULL, "PyObject_Malloc");
    if (!module)
        return false;
    *build = (struct python_build){.module = module,
                                   .type_type = python_variable(space, module, "PyType_Type").start,
                                   .runtime = python_variable(space, module, "_PyRuntime")};
    // A free-threaded build has a longer header in each object.
    if (choose_layout(build, script_word(memory, module_symbol(space, module, "Py_Version"))) &&
        build->type_type && script_word(memory, build->type_type + OBJECT_TYPE) == build->type_type)
        return true;
    space_note(space,
               "the Python in %s is no release from 3.11 to 3.15 with the GIL, so its small objects are not "
               "counted, and its variables are not named",
               path_file_name(module->path));
    return false;
}
