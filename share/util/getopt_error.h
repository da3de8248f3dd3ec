// Makes the error message for an option that getopt_long rejects. The option string must start with ':'.
#pragma once

#include "share/util/error.h"

#include <errno.h>
#include <getopt.h>
#include <string.h>

static inline bool getopt_error(int option, char **arguments, struct error *error)
{
    const char *word = arguments[optind - 1], *program = program_invocation_short_name;
    if (option == ':')
        return fail(error, "%s needs a value; see %s --help", word, program);
    if (optopt && strncmp(word, "--", 2) != 0)
        return fail(error, "there is no option -%c; see %s --help", optopt, program);
    return fail(error, "there is no option %s; see %s --help", word, program);
}
