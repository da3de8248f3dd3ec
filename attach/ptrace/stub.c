#include "attach/ptrace/stub.h"

#include "attach/ptrace/poke.h"
#include "share/util/files.h"
#include "stub_code.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

// The trailer follows the code and identifies a stub. A thread may be asleep in the stub of another version,
// which must then stay.
struct trailer {
    char mark[6];
    uint16_t size;
};

static const char mark[] = "memtch";

static size_t total_size(void)
{
    return stub_code().size + sizeof(struct trailer);
}

// Returns a place below any stub that belongs to another version, or that another memattach may remove.
// Returns 0 if there is no room.
static uint64_t find_place(const struct target *target, const struct module *module, const uint8_t *ours,
                           bool is_contested, uint8_t *found)
{
    size_t size = total_size();
    struct trailer trailer;
    for (uint64_t end = ROUND_UP(module->image.code_end, (uint64_t)getpagesize());
         end >= module->image.code_end + size && target_read(target, end - size, found, size);
         end -= trailer.size) {
        memcpy(&trailer, found + size - sizeof trailer, sizeof trailer);
        if (memcmp(trailer.mark, mark, sizeof trailer.mark) != 0 || !trailer.size ||
            (memcmp(found, ours, size) == 0 && !is_contested))
            return end - size;
        is_contested = false;
    }
    return 0;
}

// Modules that are never unloaded come first. The vDSO is never used, because its section headers follow its
// code.
static int preference(const struct modules *modules, const struct module *module)
{
    if (module == modules->loader || module == modules->libc || module->is_program)
        return 0;
    return module->mapping->inode ? 1 : -1;
}

void stub_init(struct stub *stub, struct modules *modules)
{
    enum { LOCK_TIMEOUT_US = 1000000 };
    const struct target *target = modules->target;
    struct cpu_code code = stub_code();
    struct trailer trailer = {.size = (uint16_t)total_size()};
    AUTO_FREE uint8_t *ours = must_calloc(trailer.size, 1);
    memcpy(trailer.mark, mark, sizeof trailer.mark);
    memcpy(ours, code.bytes, code.size);
    memcpy(ours + code.size, &trailer, sizeof trailer);
    *stub = (struct stub){target, modules, .replaced = must_calloc(trailer.size, 1),
                          proc_open(target->pid, "task", O_RDONLY | O_DIRECTORY)};
    // Another memattach must not remove the stub while we use it.
    bool is_contested = !lock_within(stub->lock, LOCK_TIMEOUT_US) && errno == EWOULDBLOCK;
    for (int wanted = 0; wanted <= 1; wanted++) {
        for (size_t i = 0; i < modules->list.count && !stub->address; i++) {
            if (preference(modules, &modules->list.items[i]) == wanted)
                stub->address =
                    find_place(target, &modules->list.items[i], ours, is_contested, stub->replaced);
        }
    }
    bool is_there = memcmp(stub->replaced, ours, trailer.size) == 0;
    stub->needs_poking =
        stub->address && !target_write(target, stub->address, ours, is_there ? 1 : trailer.size);
    if (stub->needs_poking) {
        stub->unwritten = ours;
        ours = NULL;
    }
    if (!stub->address || is_there || is_contested || stub->needs_poking)
        stub_keep(stub);
}

void stub_finish_writing(struct stub *stub, pid_t tid)
{
    if (stub->unwritten && !poke_code(stub->target, tid, stub->address, stub->unwritten, total_size()))
        stub->address = 0;
    free(stub->unwritten);
    stub->unwritten = NULL;
}

void stub_deinit(struct stub *stub)
{
    if (stub->replaced)
        target_write(stub->target, stub->address, stub->replaced, total_size());
    stub_keep(stub);
    free(stub->unwritten);
    close_fd_at(&stub->lock);
}

void stub_keep(struct stub *stub)
{
    free(stub->replaced);
    stub->replaced = NULL;
}
