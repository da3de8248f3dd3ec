// How memattach --live leads the memreport --follow that it starts.
#pragma once

// Where this variable is set, the descriptor is a socket of packets. Each names a further trace, and its
// end asks the view to close.
#define LIVE_HOST_VARIABLE "MEMATTACH_LIVE"
enum { LIVE_HOST_FD = 3 };

// The variable's value where the recorded program writes to the same terminal.
#define LIVE_SHARED_TERMINAL "shared"
