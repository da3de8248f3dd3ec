// Grows by 64 MiB without malloc.
#include "target.h"

#include <sys/mman.h>

int main(void)
{
    begin();
    CHECK(mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) !=
          MAP_FAILED);
    return finish();
}
