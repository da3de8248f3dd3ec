// What becomes of a recording when the program forks: the child drops it, and under -f starts its own.
#pragma once

// Registers the fork handlers, once. 0 or a negative errno.
int follow_watch_forks(void);
