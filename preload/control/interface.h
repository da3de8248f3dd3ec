// Implements the calls that memattach makes through `library_interface` under -p.
#pragma once

// Fills in the addresses that memattach reads.
void interface_init(void);
