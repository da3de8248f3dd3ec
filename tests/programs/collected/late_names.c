// Allocates from generated code, which it names in its perf map only after another line of input. It writes
// that file anew, as the JVM does.
#include "target.h"

#include <sys/mman.h>

static void write_map(const char *text)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = keep(fopen(path, "w"));
    CHECK(fputs(text, map) >= 0 && fclose(map) == 0);
}

int main(void)
{
    // push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret
    static const uint8_t call_second[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *(*generated)(size_t, void *(*)(size_t)) = memcpy(code, call_second, sizeof call_second);
    char line[100];
    write_map("1000 10 other_code\n");
    begin();
    keep(generated(1000000, malloc));
    say("done\n");
    wait_line();
    snprintf(line, sizeof line, "%lx %zx compiled_later\n1000 10 other_code\n", (uintptr_t)code,
             sizeof call_second);
    write_map(line);
    return finish();
}
