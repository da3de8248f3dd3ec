// memattach-reader snapshot: examines a whole heap, and writes a trace of it.
#pragma once

// Takes its request from memattach's socket. Returns the exit status.
int snapshot_main(void);
