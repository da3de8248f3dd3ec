// The channel by which `memattach --live` controls the `memreport --follow` that it starts.
#pragma once

// If this variable is set, LIVE_HOST_FD is a packet socket. Each packet names a further trace, and the view
// closes at the end of the stream.
#define LIVE_HOST_VARIABLE "MEMATTACH_LIVE"
enum { LIVE_HOST_FD = 3 };

// The variable has this value if the recorded program writes to the same terminal.
#define LIVE_SHARED_TERMINAL "shared"
