// Says how memattach and the tracking library recognise Ruby, and which of its functions are hooked.
#pragma once

// A module that exports this symbol holds the runtime.
#define RUBY_MARKER "rb_profile_frames"

// These exported functions are hooked. The runtime's hook is given a function's position in this list.
#define RUBY_HOOKED(X) X(ruby_vm_destruct)
