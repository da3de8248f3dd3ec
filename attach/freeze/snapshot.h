// Implements memattach snapshot, which has the reader examine a whole heap in its current state, without a
// recording.
#pragma once

// Returns the exit status. `arguments` start at the word "snapshot".
int snapshot_main(int count, char **arguments);
