// Gives up the privileges that the server inherits from memattach watch.
#pragma once

#include "share/util/error.h"

// Leaves no capability and no way to gain one. Root becomes the user nobody.
bool privileges_drop_all(struct error *error);

// Keeps the user, and only the capabilities that let it read other users' files.
bool privileges_keep_reading(struct error *error);
