// Links the holders of a folder's snapshot with the recording's sites. A snapshot knows no stacks, so a link
// rests on the blocks' sizes: if a site held more than all other holders have in blocks of its sizes, the
// rest must be this holder's.
#pragma once

#include "reader/analysis/profile.h"

// Decides which of the snapshot's holdings count, and gives an owner to those that it can link. Suppressions
// must have been applied. It does nothing without a snapshot.
void snapshot_links_find(struct profile *profile, const struct query *query);
