// For each number on its input, allocates until it holds that many blocks, and says "done".
#include "target.h"

int main(void)
{
    static char buffer[BUFSIZ], line[32];
    CHECK(setvbuf(stdin, buffer, _IOFBF, sizeof buffer) == 0);
    say("ready\n");
    for (long held = 0; fgets(line, sizeof line, stdin); say("done\n")) {
        for (long wanted = strtol(line, NULL, 10); held < wanted; held++)
            keep(malloc(16));
    }
    return 0;
}
