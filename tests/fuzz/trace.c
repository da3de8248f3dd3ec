// The trace reader and the reports. The input is a file as it is, and the records of a sound frame.
#include "reader/report/report.h"
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

static void report_on(const void *bytes, size_t size)
{
    static FILE *nowhere;
    AUTO_CLOSE int file = memfd_create("trace", 0);
    struct profile profile;
    struct error error;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    if (!write_fully(file, bytes, size) || lseek(file, 0, SEEK_SET) != 0)
        abort();
    if (profile_init(&profile, file, &error)) {
        struct report report = {&profile, size % COST_KINDS, 3, nowhere};
        report_text(&report);
        report_json(&report);
        report_folded(&report);
    }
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
