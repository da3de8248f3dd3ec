// Two indexes point to the same records, so emptying one frees nothing. Each byte must count once.
// build: gcc -O2 -g
// expect: by_name 10240000..10500000
// expect: by_date 12288000..12600000
// most-lines: 100
#include "target.h"

struct record {
    char text[1024];
};

struct record *by_name[10000], *by_date[12000];

int main(void)
{
    begin();
    for (int i = 0; i < 12000; i++)
        by_date[i] = keep(calloc(1, sizeof(struct record)));
    for (int i = 0; i < 10000; i++)
        by_name[i] = by_date[i * 7 % 10000];
    return finish();
}
