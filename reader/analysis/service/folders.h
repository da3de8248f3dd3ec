// Replaces the folders among a query's files by those of their traces that the window needs.
#pragma once

#include "reader/analysis/query.h"

// The code of the error when a folder has no recording.
enum { FOLDER_IS_EMPTY = 1 };

// The query's files must be open. Once open, a trace stays as it is even if the watch replaces it.
bool folders_open(struct query *query, struct error *error);

// Closes and frees all of the query's files.
void folders_close(struct query *query);
