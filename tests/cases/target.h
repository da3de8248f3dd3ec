// Shared protocol: print "ready", wait for a line, work, print "done", wait
// for a second line or EOF, exit 0 if every CHECK held. Nothing here allocates.
#ifndef TARGET_H
#define TARGET_H
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "old_glibc.h"

// A function that keeps its own name and its own frame.
#ifdef __cplusplus
#define FRAME extern "C" __attribute__((noinline, noipa))
#else
#define FRAME __attribute__((noinline, noipa))
#endif

#define CHECK(cond) \
    do { \
        if (!(cond)) \
            check_failed(__LINE__, #cond); \
    } while (0)

static inline void say(const char *text)
{
    if (write(1, text, strlen(text)) < 0)
        _exit(1);
}

__attribute__((noreturn, unused)) static void check_failed(int line, const char *what)
{
    char text[256];
    snprintf(text, sizeof text, "FAIL line %d: %s (errno %d)\n", line, what, errno);
    say(text);
    _exit(1);
}

// Makes a block observable, so neither the call nor the caller's frame is optimised away.
static inline void *keep(void *block)
{
    __asm__ volatile("" : "+r"(block) : : "memory");
    CHECK(block != NULL);
    return block;
}

static inline void wait_line(void)
{
    char c;
    ssize_t got;
    while ((got = read(0, &c, 1)) == 1 && c != '\n')
        ;
    CHECK(got >= 0);
}

static inline int line_pending(void)
{
    struct pollfd in = {0, POLLIN, 0};
    return poll(&in, 1, 0) > 0;
}

static inline int64_t now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// The path of a file in the program's own folder. It lasts until the next call.
static inline char *beside_program(const char *file)
{
    static char path[4096];
    memset(path, 0, sizeof path);
    CHECK(readlink("/proc/self/exe", path, sizeof path - 256) > 0);
    snprintf(strrchr(path, '/') + 1, 255, "%s", file);
    return path;
}

static inline void begin(void)
{
    say("ready\n");
    wait_line();
}

static inline int finish(void)
{
    say("done\n");
    wait_line();
    return 0;
}
#endif
