// The reader's main loop: rounds of gathering and merging, a chunk a few times a second, and
// memattach's commands.
#pragma once

// Returns the process's exit status.
int recorder_main(int control_fd, int output_fd, int lobby_fd);
