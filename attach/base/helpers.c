#include "attach/base/helpers.h"

#include "share/protocol/library.h"
#include "share/util/memory.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

// The way from BINDIR to HELPERDIR, such as "../libexec/memattach".
static char *installed_route(void)
{
    const char *from = BINDIR "/", *to = HELPERDIR "/";
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
        if (from[i] == '/')
            shared = i + 1;
    }
    char *route = must_calloc(3 * strlen(from) + strlen(to) + 1, 1), *end = route;
    for (const char *at = from + shared; *at; at++) {
        if (*at == '/' && at[-1] != '/')
            end = stpcpy(end, "../");
    }
    stpcpy(end, to + shared);
    return route;
}

static char *find_helper(const char *name, struct error *error)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *route = installed_route();
    if (!self) {
        error_set(error, "cannot read /proc; mount it");
        return NULL;
    }
    const char *folder = dirname(self);
    AUTO_FREE char *beside = must_asprintf("%s/%s", folder, name);
    AUTO_FREE char *moved = must_asprintf("%s/%s%s", folder, route, name);
    AUTO_FREE char *installed = must_asprintf("%s/%s", HELPERDIR, name);
    const char *places[] = {beside, moved, installed};
    for (size_t i = 0; i < LENGTH(places); i++) {
        char *found = realpath(places[i], NULL);
        if (found)
            return found;
    }
    error_set(error, "cannot find %s beside memattach or in %s; install memattach again", name, HELPERDIR);
    return NULL;
}

bool helpers_init(struct helpers *helpers, struct error *error)
{
    *helpers = (struct helpers){find_helper("memattach-reader", error),
                                find_helper("libmemattach-preload.so", error)};
    if (!helpers->reader || !helpers->library)
        return false;
    if (strpbrk(helpers->library, " :$") || strlen(helpers->library) >= LIBRARY_PATH_SIZE)
        helpers->preload =
            must_asprintf("/proc/%d/fd/%d", getpid(), open(helpers->library, O_RDONLY | O_CLOEXEC));
    else
        helpers->preload = must_strdup(helpers->library);
    return true;
}

void helpers_deinit(struct helpers *helpers)
{
    free(helpers->reader);
    free(helpers->library);
    free(helpers->preload);
}
