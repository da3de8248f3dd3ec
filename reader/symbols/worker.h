// The symbol worker, a process that reads the programs' files; see request.h.
#pragma once

// Serves readers until all have gone, and returns the exit status. A reader's own worker gets only
// `client_socket`, and dies with that reader. The shared worker gets only `worker_socket`, through which
// each reader sends a client socket. The unused descriptor is -1.
int symbol_worker_main(int client_socket, int worker_socket);
