// Answers the programs that ask to be recorded, or ask something else of memattach.
//
// A forked child waits less than a second for its answer, and readers are slow to start. So all who wait
// are answered first, and their readers are started afterwards.
#pragma once

struct supervisor;

// Serves those that wait now, or come meanwhile, up to a limit. A thread that asks for a scan is only
// added to its recording's `exiting_threads`.
void admission_serve(struct supervisor *supervisor);
