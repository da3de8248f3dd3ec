// usage: scribbler rings|pipe
// After the first line, overwrites the buffers that it shares with the reader, or writes into the pipe.
#include "target.h"

#include <sys/stat.h>

static void overwrite_rings(void)
{
    char line[512];
    FILE *maps = keep(fopen("/proc/self/maps", "r"));
    while (fgets(line, sizeof line, maps)) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
        if (strstr(line, "memfd:memattach") && strtoul(rest + 6, NULL, 16) != 0)
            memset((void *)start, 0x7f, end - start);
    }
}

static void write_into_pipe(void)
{
    static char junk[4096] = "no packet";
    struct stat file;
    for (int fd = 3; fd < 2048; fd++) {
        if (fstat(fd, &file) == 0 && S_ISFIFO(file.st_mode))
            CHECK(write(fd, junk, sizeof junk) == sizeof junk);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    begin();
    if (strcmp(argv[1], "rings") == 0)
        overwrite_rings();
    else
        write_into_pipe();
    say("done\n");
    wait_line();
    for (int i = 0; i < 100000; i++)
        free(keep(malloc(100)));
    return 0;
}
