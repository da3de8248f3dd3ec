// The process that reads the program's files for symbols. See request.h.
#pragma once

// Serves requests until the socket closes. Returns the process's exit status.
int symbol_worker_main(int socket);
