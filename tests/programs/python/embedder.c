// Loads the libpython in its argument when told to work, starts and ends it twice, and goes on allocating.
#include "target.h"

#include <dlfcn.h>

#define CALL(name, type, ...) ((type)keep(dlsym(python, name)))(__VA_ARGS__)

FRAME void after_the_end(void)
{
    for (int i = 0; i < 1000; i++) {
        free(keep(malloc(100)));
        keep(malloc(100));
    }
}

FRAME void run_python(void *python)
{
    CALL("Py_Initialize", void (*)(void));
    CHECK(CALL("PyRun_SimpleString", int (*)(const char *), "def make(n): return b'x' * n\nmake(3000000)") ==
          0);
    CHECK(CALL("Py_FinalizeEx", int (*)(void)) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    void *python = keep(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL));
    run_python(python);
    run_python(python);
    after_the_end();
    return finish();
}
