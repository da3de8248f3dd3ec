// How memattach and the library recognise this runtime, and which of its functions they patch.
#pragma once

// A module that exports this symbol holds the runtime.
#define RUBY_MARKER "rb_profile_frames"

// Exported functions, each as X(name). The runtime's hook gets the position in this list.
#define RUBY_HOOKED(X) X(ruby_vm_destruct)
