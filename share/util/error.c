#include "share/util/error.h"

#include "share/util/memory.h"
#include "share/util/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *error, const char *format, ...)
{
    struct error formatted;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted.text, sizeof formatted.text, format, arguments);
    va_end(arguments);
    memcpy(error->text, formatted.text, sizeof error->text);
}

void say(const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_FREE char *printable = text_printable(text);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, printable);
}
