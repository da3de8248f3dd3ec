// Loads the libpython in its argument twice, as Apache does at a restart, and works once in each.
#include "target.h"

#include <dlfcn.h>
#include <sys/mman.h>

#define CALL(name, type, ...) ((type)keep(dlsym(python, name)))(__VA_ARGS__)

static void load_and_work(const char *library)
{
    void *python = keep(dlopen(library, RTLD_NOW | RTLD_GLOBAL));
    uintptr_t data = (uintptr_t)keep(dlsym(python, "PyDict_Type"));
    CALL("Py_Initialize", void (*)(void));
    begin();
    CHECK(CALL("PyRun_SimpleString", int (*)(const char *),
               "def make(): return [bytes(100) for _ in range(1000)]\nkept = make()") == 0);
    finish();
    CHECK(CALL("Py_FinalizeEx", int (*)(void)) == 0 && dlclose(python) == 0);
    // The next copy must lie elsewhere, and nothing may touch this one's data.
    for (uintptr_t page = (data & -4096) - (4 << 20); page < data + (4 << 20); page += 4096)
        (void)!mmap((void *)page, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    load_and_work(argv[1]);
    load_and_work(argv[1]);
    return 0;
}
