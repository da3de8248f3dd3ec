// Draws the live view: a heading with curves, then the sites or one site's stacks, and then the keys.
#pragma once

#include "reader/live/view.h"

void view_draw(struct view *view);
