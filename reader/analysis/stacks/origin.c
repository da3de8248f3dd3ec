#include "reader/analysis/stacks/origin.h"

#include "reader/analysis/patterns.h"
#include "share/util/text.h"

#include <fnmatch.h>

// In a list of these, the first match counts.
struct origin_rule {
    const char *pattern;
    enum origin origin;
};

static const struct origin_rule script_files[] = {
    {"<frozen importlib*", ORIGIN_LOADER},
    {"<frozen runpy>", ORIGIN_LOADER},
    {"<frozen zipimport>", ORIGIN_LOADER},
    {"*/lib*/python[23]*/importlib/*", ORIGIN_LOADER},
    {"*/lib*/python[23]*/runpy.py", ORIGIN_LOADER},
    {"*/core_ext/kernel_require.rb*", ORIGIN_LOADER},
    {"*/ruby/*/bundled_gems.rb", ORIGIN_LOADER},
    {"*/site-packages/*", ORIGIN_PACKAGE},
    {"*/dist-packages/*", ORIGIN_PACKAGE},
    {"*/gems/*-[0-9a-f]*/lib/*", ORIGIN_PACKAGE},
    {"*/gems/*-[0-9]*/*", ORIGIN_PACKAGE},
    {"*/vendor_ruby/*", ORIGIN_PACKAGE},
    {"*/site_ruby/*", ORIGIN_PACKAGE},
    {"*/share/lua/5.[0-9]/*", ORIGIN_PACKAGE},
    {"*/lualib/*", ORIGIN_PACKAGE},
    {"*/lib/lua/resty/*", ORIGIN_PACKAGE},
    {"*/lib/lua/ngx/*", ORIGIN_PACKAGE},
    {"<frozen *", ORIGIN_STANDARD},
    {"<internal:*", ORIGIN_STANDARD},
    {"(eval*)", ORIGIN_STANDARD},
    {"*/lib*/python[23].[0-9]*/*", ORIGIN_STANDARD},
    {"*/lib*/ruby/[0-9].[0-9]*/*", ORIGIN_STANDARD},
    {"*/lib/*-linux-gnu/ruby/*", ORIGIN_STANDARD},
    {"/usr/share/ruby/*", ORIGIN_STANDARD},
    {"/usr/share/rubygems/*", ORIGIN_STANDARD},
    {"*/share/luajit-*", ORIGIN_STANDARD},
};

static bool is_top_level(const char *function)
{
    return text_equal(function, "<module>") || text_equal(function, "<main>") ||
           text_equal(function, "<top (required)>");
}

// pip and gem put a stub in bin/, whose top level is on every stack of the program that it starts.
static bool is_launcher(const char *file, const char *function)
{
    const char *name = path_file_name(file);
    return is_top_level(function) && name - file >= 4 && text_starts_with(name - 4, "bin/") &&
           !text_ends_with(name, ".py") && !text_ends_with(name, ".rb");
}

enum origin origin_of_script(const struct profile *profile, const struct location *location)
{
    const char *file = profile_text(profile, location->file),
               *function = profile_text(profile, location->name);
    if (is_launcher(file, function))
        return ORIGIN_LOADER;
    // Python generates the methods of named tuples and data classes from text.
    if (text_equal(file, "<string>") && (strstr(function, "__") || text_equal(function, "<lambda>")))
        return ORIGIN_STANDARD;
    for (size_t i = 0; i < LENGTH(script_files); i++) {
        if (wildcards_match(script_files[i].pattern, file, 0))
            return script_files[i].origin;
    }
    return ORIGIN_OWN;
}

enum origin origin_of_module(const char *path)
{
    static const struct origin_rule modules[] = {
        {"/lib*/lib*.so*", ORIGIN_STANDARD},
        {"/lib/*-linux-gnu/lib*.so*", ORIGIN_STANDARD},
        {"/bin/*", ORIGIN_PACKAGE},
        {"/sbin/*", ORIGIN_PACKAGE},
        {"/local/bin/redis-*", ORIGIN_PACKAGE},
        {"/lib/postgresql/*/bin/*", ORIGIN_PACKAGE},
        {"/pgsql-*/bin/*", ORIGIN_PACKAGE},
    };
    // A runtime is as often unpacked somewhere as installed.
    static const char *const runtimes[] = {"*/node",          "*/libnode.so*",  "*/libjvm.so",
                                           "*/libcoreclr.so", "*/libclrjit.so", "*/beam.smp"};
    for (size_t i = 0; i < LENGTH(runtimes); i++) {
        if (wildcards_match(runtimes[i], path, 0))
            return ORIGIN_PACKAGE;
    }
    path += text_starts_with(path, "/usr/") ? strlen("/usr") : 0;
    for (size_t i = 0; i < LENGTH(modules); i++) {
        if (wildcards_match(modules[i].pattern, path, FNM_PATHNAME))
            return modules[i].origin;
    }
    return ORIGIN_OWN;
}
