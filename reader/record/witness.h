// The other end of attach/base/group_signals.h. It inherits the signals blocked.
#pragma once

// Answers until memattach hangs up.
int witness_main(int socket);
