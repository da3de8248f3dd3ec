#include <stdlib.h>

_Atomic int threads_at_work;

void allocate_forever(void)
{
    for (unsigned long turn = 0;; turn++) {
        void *volatile block = malloc(100);
        free(block);
        if (turn == 0)
            threads_at_work++;
    }
}
