// What becomes of a recording when the program forks: the child drops it, and under -f starts its own.
#pragma once

// Only in the constructor, while memattach holds forks: in glibc 2.28 to 2.35, registering a fork handler
// can deadlock with another thread's fork.
void follow_init(void);

// 0, or the negative errno with which that failed.
int follow_status(void);
