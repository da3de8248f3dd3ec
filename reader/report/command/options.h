// Parses memreport's command line, and lists the output formats.
#pragma once

#include "reader/analysis/offline_symbols.h"
#include "reader/report/report.h"

struct format {
    const char *name;
    const char *endings[3];
    void (*write)(const struct report *report);
    bool shows_trends;
};

struct report_options {
    struct query query; // its files are named, but not opened
    struct report report;
    struct symbol_places symbol_places;
    struct suppressions suppressions;
    const struct format *format;
    const char *output; // NULL for standard output
    bool has_limit, follow;
    uint64_t limit;
};

// --help and --version end the process. The options refer to one another, so they must not be moved.
bool report_options_init(struct report_options *options, int count, char **arguments, struct error *error);
