#include "reader/symbols/names.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#define HAVE_DECL_BASENAME 1 // or libiberty.h declares it differently from glibc
#ifdef HAVE_LIBIBERTY_DEMANGLE_H
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

char *readable_function(const char *symbol)
{
    static const char *const suffixes[] = {"@",      ".cold",     ".part.",      ".isra.",  ".constprop.",
                                           ".llvm.", ".lto_priv", ".localalias", ".__uniq."};
    char *name = must_strdup(symbol);
    for (size_t i = 0; i < LENGTH(suffixes); i++) {
        char *suffix = strstr(name, suffixes[i]);
        if (suffix && suffix != name)
            *suffix = '\0';
    }
    char *demangled = cplus_demangle(name, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
    if (!demangled)
        return name;
    free(name);
    return demangled;
}

char *readable_file(const char *directory, const char *file)
{
    bool join = *file && *file != '/' && directory && *directory == '/';
    AUTO_FREE char *whole = join ? must_asprintf("%s/%s", directory, file) : must_strdup(file);
    char *path = must_calloc(strlen(whole) + 2, 1), *end = path;
    size_t removable = 0;
    if (*whole == '/')
        *end++ = '/';
    for (char *rest = whole; rest;) {
        const char *part = strsep(&rest, "/");
        if (text_equal(part, "..") && removable) {
            removable--;
            for (end--; end > path && end[-1] != '/';)
                end--;
        } else if (*part && !text_equal(part, ".")) {
            removable += !text_equal(part, "..");
            end = stpcpy(stpcpy(end, part), "/");
        }
    }
    end[end > path + 1 ? -1 : 0] = '\0';
    return path;
}
