#include "preload/environment.h"

#include <string.h>

static const char preload_prefix[] = "LD_PRELOAD=", join_prefix[] = JOIN_VARIABLE "=";

// The last such entry, which is the one that the loader uses; or NULL.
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

// Ours are the last two entries. The program's own LD_PRELOAD, if any, stands before them untouched.
bool environment_take_ours(char **environment, char address[JOIN_ADDRESS_SIZE])
{
    size_t count = count_entries(environment);
    if (count < 2)
        return false;
    char **ours = environment + count - 2;
    if (find_entry(ours, preload_prefix) != ours || find_entry(ours, join_prefix) != ours + 1)
        return false;
    const char *value = ours[1] + strlen(join_prefix);
    size_t length = strnlen(value, JOIN_ADDRESS_SIZE - 1);
    memcpy(address, value, length);
    address[length] = '\0';
    ours[0] = ours[1] = NULL;
    return true;
}

size_t environment_size_with_ours(char *const *environment)
{
    if (find_entry(environment, join_prefix))
        return 0;
    char *const *preload = find_entry(environment, preload_prefix);
    return (count_entries(environment) + 3) * sizeof(char *) + (preload ? strlen(*preload) : 0) +
           sizeof preload_prefix + LIBRARY_PATH_SIZE + sizeof join_prefix + JOIN_ADDRESS_SIZE;
}

char **environment_add_ours(void *space, char *const *environment, const struct session_settings *settings)
{
    size_t count = count_entries(environment);
    char *const *preload = find_entry(environment, preload_prefix);
    char **entries = space, *text = (char *)(entries + count + 3);
    for (size_t i = 0; i < count; i++)
        entries[i] = environment[i];
    entries[count] = text;
    text = preload ? stpcpy(stpcpy(text, *preload), ":") : stpcpy(text, preload_prefix);
    entries[count + 1] = stpcpy(text, settings->library_path) + 1;
    stpcpy(stpcpy(entries[count + 1], join_prefix), settings->join_address);
    entries[count + 2] = NULL;
    return entries;
}
