// Without DWARF, and even when stripped down to the exports, symbols still name the holders.
// build: gcc -O2
// build: gcc -O2 -s -rdynamic
// expect: thumbnails 20480000..20650000
// expect: open_files 1024000..1040000
// most-lines: 100
#include "target.h"

void **thumbnails, *open_files[1000];

int main(void)
{
    begin();
    thumbnails = keep(calloc(5000, sizeof *thumbnails));
    for (int i = 0; i < 5000; i++)
        thumbnails[i] = keep(calloc(1, 4096));
    for (int i = 0; i < 1000; i++)
        open_files[i] = keep(calloc(1, 1024));
    return finish();
}
