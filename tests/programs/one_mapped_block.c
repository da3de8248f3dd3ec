// Holds one block of 512 MiB, which malloc maps.
#include "target.h"

char *block;

int main(void)
{
    block = keep(malloc(512 << 20));
    begin();
    return finish();
}
