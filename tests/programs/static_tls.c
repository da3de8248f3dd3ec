// With SIZE, a plugin that needs that much static thread-local storage. Without, its host.
// usage: static_tls PLUGIN
#include "target.h"

#ifdef SIZE

__attribute__((tls_model("initial-exec"))) static __thread volatile char storage[SIZE];

FRAME volatile char *own_storage(void)
{
    return storage;
}

#else

#include <dlfcn.h>

int main(int argc, char **argv)
{
    begin();
    CHECK(argc == 2 && dlopen(argv[1], RTLD_NOW));
    return finish();
}

#endif
