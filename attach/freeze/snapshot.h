// memattach snapshot: has a whole heap examined as it is now, with no recording.
#pragma once

// `arguments` start at the word "snapshot". Returns the exit status.
int snapshot_main(int count, char **arguments);
