// The process that reads the programs' files for symbols; see request.h. Both return its exit status.
#pragma once

// Serves the reader that started it, until the socket closes.
int symbol_worker_serve_one(int socket);

// Serves each reader that sends it a socket through `lobby`, until all have gone.
int symbol_worker_serve_all(int lobby);
