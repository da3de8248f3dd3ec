// The opener is a child process that keeps the right to read the folder, so that the server needs none. It
// parses no trace and sees no client. All that it does is open our own files for reading, and sum their
// sizes.
#pragma once

#include "share/util/error.h"

#include <stdint.h>

// Starts it, and makes folder_open go through it, also in later children. It closes the `unwanted`
// descriptors.
bool opener_start(int folder, const int *unwanted, unsigned unwanted_count, struct error *error);
void opener_stop(void);

// This descriptor becomes ready if the opener has ended.
int opener_fd(void);

bool opener_folder_size(uint64_t *bytes);
