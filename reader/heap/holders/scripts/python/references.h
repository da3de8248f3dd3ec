// Describes what each Python object refers to.
#pragma once

#include "reader/heap/holders/scripts/python/objects.h"

// How an object was queued. All keys of a namespace may be names, however many there are. A module's values
// are roots.
enum { AS_OBJECT, AS_NAMESPACE, AS_GLOBALS };

// Gives an object a home, from which alone it is held, and queues it. Returns false if it has one already.
bool python_set_home(struct python *python, uint64_t object, uint32_t home, uint32_t role);

// Returns false if the object has a home other than this one.
bool python_may_hold(const struct python *python, uint32_t holder, uint32_t block);

// Adds an edge to an object, and queues it.
void python_hold(struct python *python, uint32_t from, uint64_t object, uint32_t label, enum hold hold);

// Adds the edges to a frame's variables, whose labels start with `label`.
void python_hold_frame(struct python *python, uint32_t from, uint64_t frame, uint32_t label, enum hold hold);

// Describes the queued objects, and all that they lead to.
void python_describe_queued(struct python *python);
