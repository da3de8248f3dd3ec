// Closes every descriptor above 2, then puts its own file on 3..1023 and keeps
// allocating. The file's content, its offset and the descriptors must not change.
// build: gcc -O2 -g -DCLOSE_ALL=closefrom(3)
// build: gcc -O2 -g -DCLOSE_ALL=syscall(SYS_close_range,3,~0U,0)
// expect: leak_before_close 5000
// expect: leak_after_close 640000
#include "target.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

FRAME void leak_before_close(void)
{
    keep(malloc(5000));
}
FRAME void leak_after_close(void)
{
    keep(malloc(32));
}

static void check_file(void)
{
    struct stat file;
    char content[8];
    CHECK(fstat(3, &file) == 0 && file.st_size == 8);
    CHECK(pread(3, content, 8, 0) == 8 && memcmp(content, "precious", 8) == 0);
    CHECK(lseek(3, 0, SEEK_CUR) == 8);
    for (int fd = 3; fd < 1024; fd++)
        CHECK(fcntl(fd, F_GETFD) == 0);
}

int main(void)
{
    begin();
    leak_before_close();
    CLOSE_ALL;
    CHECK(memfd_create("own-file", 0) == 3);
    CHECK(write(3, "precious", 8) == 8);
    for (int fd = 4; fd < 1024; fd++)
        CHECK(dup2(3, fd) == fd);
    for (int i = 0; i < 20000; i++)
        leak_after_close();
    usleep(300000);
    check_file();
    finish();
    check_file();
    return 0;
}
