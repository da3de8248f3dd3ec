#include "reader/serve/privileges.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NOBODY = 65534 };

// The kernel clears the ambient capabilities along with the inheritable ones.
static bool keep_capabilities(uint32_t wanted, struct error *error)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2] = {0}, kept[2] = {0};
    syscall(SYS_capget, &header, held);
    kept[0].effective = kept[0].permitted = held[0].effective & wanted;
    return (syscall(SYS_capset, &header, kept) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) ||
           fail(error,
                "cannot drop the server's privileges: %s; allow capset and prctl, or leave out --listen",
                strerror(errno));
}

static bool leave_root(struct error *error)
{
    if (getuid() != 0 && geteuid() != 0)
        return true;
    // In a user namespace without that id, root stands for one ordinary user and can become no other.
    if (setresgid(NOBODY, NOBODY, NOBODY) != 0 && errno == EINVAL)
        return true;
    return (getegid() == NOBODY && setgroups(0, NULL) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0) ||
           fail(error,
                "cannot run the server as the user nobody; give memattach CAP_SETUID and CAP_SETGID, or run "
                "it as a user other than root");
}

bool privileges_drop_all(struct error *error)
{
    return leave_root(error) && keep_capabilities(0, error);
}

bool privileges_keep_reading(struct error *error)
{
    return keep_capabilities(1U << CAP_DAC_READ_SEARCH | 1U << CAP_DAC_OVERRIDE, error);
}
