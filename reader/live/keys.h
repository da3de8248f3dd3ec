// What each key does in the live view.
#pragma once

#include "reader/live/view.h"

enum key_outcome { KEY_NEEDS_DRAWING, KEY_NEEDS_ROWS, KEY_NEEDS_READING, KEY_QUITS };

enum key_outcome view_take_key(struct view *view, int key);
