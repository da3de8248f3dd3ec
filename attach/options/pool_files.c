#include "attach/options/pool_files.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>

enum { MAX_FILE_SIZE = 1 << 20 };

// automake does not see that the object depends on these files, so attach/attach.am says so.
#define BUILTIN_SPEC(name) \
    __asm__(".pushsection .rodata\n" #name "_spec:\n" \
            ".incbin \"" SOURCEDIR "/share/data/pools/" #name ".pool\"\n" \
            ".byte 0\n" \
            ".popsection\n"); \
    extern const char name##_spec[] __attribute__((visibility("hidden")))

BUILTIN_SPEC(apr);
BUILTIN_SPEC(nginx);
BUILTIN_SPEC(palloc);

static char *builtin_spec(const char *name, struct error *error)
{
    const char *const specs[][2] = {{"apr", apr_spec}, {"nginx", nginx_spec}, {"palloc", palloc_spec}};
    for (size_t i = 0; i < LENGTH(specs); i++) {
        if (strcasecmp(name, specs[i][0]) == 0)
            return must_strdup(specs[i][1]);
    }
    error_set(error, "--pool takes apr, nginx, palloc, @FILE or 'NAME: alloc=F(pool,size) ...', not '%s'",
              name);
    return NULL;
}

// Windows tools save text as UTF-16 with a byte order mark.
static char *from_utf16(char *bytes, size_t size)
{
    size_t room = 2 * size;
    char *text = must_calloc(room + 1, 1), *end = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool is_open = converter != (iconv_t)-1;
    if (!is_open || iconv(converter, &bytes, &size, &end, &room) != 0 ||
        strlen(text) != (size_t)(end - text)) {
        free(text);
        text = NULL;
    }
    if (is_open)
        iconv_close(converter);
    return text;
}

static char *text_of_file(const char *path, struct error *error)
{
    static const char utf8_mark[] = "\xef\xbb\xbf";
    AUTO_FREE char *bytes = must_calloc(MAX_FILE_SIZE + 1, 1);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(bytes, 1, MAX_FILE_SIZE, file) : 0;
    int cause = !file || ferror(file) ? errno : size == MAX_FILE_SIZE ? EFBIG : 0;
    char *text = NULL;
    if (file)
        fclose(file);
    if (cause) {
        error_set(error, "cannot read pools from %s: %s", path, strerror(cause));
        return NULL;
    }
    if (text_starts_with(bytes, "\xff\xfe") || text_starts_with(bytes, "\xfe\xff"))
        text = from_utf16(bytes, size);
    else if (strlen(bytes) == size)
        text = must_strdup(bytes + (text_starts_with(bytes, utf8_mark) ? strlen(utf8_mark) : 0));
    if (!text)
        error_set(error, "cannot read pools from %s: it is not text; save it as UTF-8", path);
    return text;
}

char *pool_text_of(const char *value, struct error *error)
{
    if (value[0] == '@')
        return text_of_file(value + 1, error);
    return strpbrk(value, ":=") ? must_strdup(value) : builtin_spec(value, error);
}
