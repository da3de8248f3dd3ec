#include "attach/ptrace/poke.h"

#include <string.h>
#include <sys/ptrace.h>

bool poke_code(const struct target *target, pid_t tid, uint64_t address, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(long)) {
        size_t part = MINIMUM(size - done, sizeof(long)), before = 0;
        long old, new;
        // At the end of a mapping, the word must end with the bytes.
        if (!target_read(target, address + done, &old, sizeof old)) {
            before = sizeof old - part;
            if (!target_read(target, address + done - before, &old, sizeof old))
                return false;
        }
        new = old;
        memcpy((char *)&new + before, (const char *)bytes + done, part);
        if (new != old && ptrace(PTRACE_POKETEXT, tid, address + done - before, new) != 0)
            return false;
    }
    return true;
}
