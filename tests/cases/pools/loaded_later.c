// A plugin that is loaded during the recording, and then again: one pool is named, one reports itself.
// build: gcc -O2 -g
// lib: plugin.so gcc -O2 -g -shared -fPIC -DPLUGIN
// record: --pool 'plugin: alloc=plugin_take?(size)'
// report: --source=plugin
// expect: leak_named 400
// expect: leak_reported 60
#include "regions.h"

#ifdef PLUGIN
#include "../../../share/include/memattach.h"

static FRAME void *plugin_take(size_t size, struct region *region)
{
    return region_bump(region, size);
}

FRAME void leak_named(struct region *region)
{
    keep(plugin_take(200, region));
}

FRAME void leak_reported(struct region *region)
{
    memattach_alloc("plugin", region, region_bump(region, 30), 30);
}
#else
#include <dlfcn.h>

int main(void)
{
    static struct region region;
    begin();
    for (int i = 0; i < 2; i++) {
        void *plugin = keep(dlopen(beside_program("plugin.so"), RTLD_NOW));
        ((void (*)(struct region *))keep(dlsym(plugin, "leak_named")))(&region);
        ((void (*)(struct region *))keep(dlsym(plugin, "leak_reported")))(&region);
        CHECK(dlclose(plugin) == 0);
    }
    return finish();
}
#endif
