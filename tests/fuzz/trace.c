// The trace reader and the reports. The input is a file as it is, and the records of a sound frame.
#include "reader/report/report.h"
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/load_profile.h"

#include <sys/mman.h>

static void report_on(const void *bytes, size_t size)
{
    static FILE *nowhere;
    AUTO_CLOSE int file = memfd_create("trace", 0);
    struct profile profile;
    struct suppressions suppressions = {0};
    struct query query = {.from_us = size % 3 ? 0 : 300000, .wants_releases = true};
    void (*const formats[])(const struct report *) = {report_text,  report_json,   report_folded, report_svg,
                                                      report_pprof, report_massif, report_lines};
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    if (!write_fully(file, bytes, size))
        abort();
    if (load_profile(&profile, &query, file)) {
        struct report report = {&profile, &query,        &suppressions, size % COST_KINDS,
                                3,        size % 7 == 0, size % 4 == 0, .out = nowhere};
        suppressions_add_defaults(&suppressions);
        suppressions_apply(&suppressions, &profile);
        for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
            formats[i](&report);
    }
    suppressions_deinit(&suppressions);
    profile_deinit(&profile);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE void *frame = malloc(ZSTD_compressBound(size));
    report_on(frame, ZSTD_compress(frame, ZSTD_compressBound(size), data, size, -5));
    if (size % 16 == 0)
        report_on(data, size);
    return 0;
}
