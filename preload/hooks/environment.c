#include "preload/hooks/environment.h"

#include "preload/base/system.h"
#include "preload/events/notes.h"

#include <string.h>

static const char preload_prefix[] = "LD_PRELOAD=", address_prefix[] = HANDSHAKE_VARIABLE "=";

// The loader knows a library by its name. The usual spelling could later name one of the program's own.
static const char descriptor_prefix[] = "/proc/self/fd/../fd/";

void environment_name_descriptor(char library[LIBRARY_PATH_SIZE], int fd)
{
    *write_decimal(stpcpy(library, descriptor_prefix), (uint32_t)fd) = '\0';
}

static void close_descriptor_named_in(const char *preload)
{
    const char *last = preload + strlen(preload_prefix);
    for (const char *colon; (colon = strchr(last, ':'));)
        last = colon + 1;
    if (strncmp(last, descriptor_prefix, strlen(descriptor_prefix)) != 0)
        return;
    long fd = 0;
    for (last += strlen(descriptor_prefix); *last; last++)
        fd = fd * 10 + (*last - '0');
    SYSCALL(close, fd);
}

// Returns the last entry with this prefix, which is the one that the loader uses, or NULL.
static char *const *find_entry(char *const *environment, const char *prefix)
{
    char *const *found = NULL;
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, prefix, strlen(prefix)) == 0)
            found = environment;
    }
    return found;
}

static size_t count_entries(char *const *environment)
{
    size_t count = 0;
    while (environment && environment[count])
        count++;
    return count;
}

// Our variables are the last two entries. The program's own LD_PRELOAD, if any, comes before them unchanged.
bool environment_take_ours(char **environment, char address[HANDSHAKE_ADDRESS_SIZE])
{
    size_t count = count_entries(environment);
    if (count < 2)
        return false;
    char **ours = environment + count - 2;
    if (find_entry(ours, preload_prefix) != ours || find_entry(ours, address_prefix) != ours + 1)
        return false;
    const char *value = ours[1] + strlen(address_prefix);
    size_t length = strnlen(value, HANDSHAKE_ADDRESS_SIZE - 1);
    memcpy(address, value, length);
    address[length] = '\0';
    close_descriptor_named_in(ours[0]);
    // Some programs pass on what /proc/self/environ shows.
    memset(ours[0], 0, strlen(ours[0]));
    memset(ours[1], 0, strlen(ours[1]));
    ours[0] = ours[1] = NULL;
    return true;
}

size_t environment_size_with_ours(char *const *environment)
{
    if (find_entry(environment, address_prefix))
        return 0;
    char *const *preload = find_entry(environment, preload_prefix);
    return (count_entries(environment) + 3) * sizeof(char *) + (preload ? strlen(*preload) : 0) +
           sizeof preload_prefix + LIBRARY_PATH_SIZE + sizeof address_prefix + HANDSHAKE_ADDRESS_SIZE;
}

char **environment_add_ours(void *space, char *const *environment, const char *library, const char *address)
{
    size_t count = count_entries(environment);
    char *const *preload = find_entry(environment, preload_prefix);
    char **entries = space, *text = (char *)(entries + count + 3);
    for (size_t i = 0; i < count; i++)
        entries[i] = environment[i];
    entries[count] = text;
    text = preload ? stpcpy(stpcpy(text, *preload), ":") : stpcpy(text, preload_prefix);
    entries[count + 1] = stpcpy(text, library) + 1;
    stpcpy(stpcpy(entries[count + 1], address_prefix), address);
    entries[count + 2] = NULL;
    return entries;
}
