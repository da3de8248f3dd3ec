// memattach-reader snapshot: examines a whole heap, and writes a trace of it.
#pragma once

// `arguments` start at the word "snapshot". Returns the exit status.
int snapshot_main(int count, char **arguments);
