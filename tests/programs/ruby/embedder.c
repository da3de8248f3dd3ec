// Loads the libruby in its argument when told to work, runs a line in it, ends it, and goes on allocating.
#include "target.h"

#include <dlfcn.h>

#define CALL(name, type, ...) ((type)keep(dlsym(ruby, name)))(__VA_ARGS__)

FRAME void after_the_end(void)
{
    for (int i = 0; i < 1000; i++) {
        free(keep(malloc(100)));
        keep(malloc(100));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    void *ruby = keep(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL));
    CALL("ruby_init_stack", void (*)(void *), &ruby);
    CALL("ruby_init", void (*)(void));
    char *options[] = {"ruby", "--disable-gems", "-e0", NULL};
    CALL("ruby_options", void (*)(int, char **), 3, options);
    CALL("rb_eval_string", void (*)(const char *),
         "def keep = $kept = 'x' * 3_000_000; Thread.new { keep }.join");
    CHECK(CALL("ruby_cleanup", int (*)(int), 0) == 0);
    after_the_end();
    return finish();
}
