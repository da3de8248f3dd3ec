// Exports what Ruby does, with nothing like Ruby's structures behind it.
#include "target.h"

const int ruby_api_version[] = {3, 3, 0};

static const char *const litter[] = {"no", "context", "is", "to", "be", "found", "among", "these", "words"};
__thread const void *current_context = litter;

int ruby_native_thread_p(void)
{
    return 1;
}

#define NEVER_CALLED(name) \
    void name(void) \
    { \
        fputs(#name " was called\n", stderr); \
        abort(); \
    }

NEVER_CALLED(rb_profile_frames)
NEVER_CALLED(rb_profile_frame_method_name)
NEVER_CALLED(rb_iseq_path)
NEVER_CALLED(rb_iseq_label)
NEVER_CALLED(rb_iseq_line_no)
NEVER_CALLED(rb_string_value_ptr)
NEVER_CALLED(ruby_thread_has_gvl_p)
NEVER_CALLED(rb_during_gc)
NEVER_CALLED(rb_gc_count)
NEVER_CALLED(ruby_vm_destruct)

FRAME void keep_blocks(void)
{
    for (int i = 0; i < 2000; i++)
        keep(malloc(100));
}

int main(void)
{
    begin();
    keep_blocks();
    return finish();
}
