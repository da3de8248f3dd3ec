// Passes on the records that are neither definitions nor chunks: images, marks, notes, gaps, holders and the
// end.
#pragma once

#include "reader/trace/rewrite/rewriter.h"

// A program can cause any number of images, marks and gaps, so only the latest are kept. These counts are for
// one old trace. A zeroed structure keeps all.
struct annotation_filter {
    uint64_t dropped_images, dropped_marks, joined_gaps; // the first image always stays
    uint64_t images;
    struct trace_gap gap; // the sum of the joined ones so far
};

// The caller writes the header and the overview, and for a fold also the image, the counts of what was
// missed, and the end. `notes` has the hashes of the notes so far. Damage fails the cursor.
void annotations_copy(struct rewriter *rewriter, struct old_trace *old, struct annotation_filter *filter,
                      struct id_map *notes, uint64_t type, struct cursor *record);
