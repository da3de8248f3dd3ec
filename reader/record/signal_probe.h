// A helper process that tells memattach whether a signal was sent to its whole process group; see
// attach/record/supervisor.c. It starts with those signals blocked.
#pragma once

// Answers memattach's questions until the socket closes.
int signal_probe_main(int socket);
