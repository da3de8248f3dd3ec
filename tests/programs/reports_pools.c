/* Uses every call of memattach.h that needs no linking. Valid as C89 and as C++. */
#include <memattach.h>
#include <stdio.h>

static char memory[4096];
static int session, request, evaluations;

static const char *source(void)
{
    evaluations++;
    return "region";
}

static void step(const char *line)
{
    puts(line);
    fflush(stdout);
    getchar();
}

int work(void);

int work(void)
{
    memattach_alloc("region", &session, memory + 4000, 1);
    step("ready");
    memattach_alloc(source(), &session, memory, 100);
    memattach_alloc("other", NULL, memory, 7);
    memattach_mark("warm");
    memattach_alloc("region", &session, memory + 100, 20);
    memattach_realloc("region", &session, memory + 100, memory + 200, 30);
    memattach_realloc("region", &session, memory + 200, NULL, 5000);
    memattach_alloc("region", &session, memory + 300, 40);
    memattach_free("region", memory + 300);
    memattach_alloc("region", &request, memory + 400, 50);
    memattach_reset("region", &request);
    memattach_pause();
    memattach_alloc("region", &session, memory + 500, 60);
    memattach_resume();
    memattach_mark("cold");
    memattach_alloc("region", &session, memory + 600, 1000);
    memattach_alloc(NULL, NULL, memory, 3);
    memattach_mark(NULL);
    step("done");
    memattach_free("region", memory);
    return evaluations != 1;
}

#ifndef AS_LIBRARY
int main(void)
{
    return work();
}
#endif
