"""The tracking library is a guest: what it may import and export."""
import re

import harness
from harness import output_of

# None of these allocates, prints, aborts, starts a thread or sets errno.
ALLOWED_IMPORTS = {
    "__register_atfork", "clock_gettime", "dl_iterate_phdr", "getauxval", "makecontext",
    "memcmp", "memcpy", "memset", "stpcpy", "strchr", "strchrnul", "strcpy", "strlen", "strncmp", "strnlen",
}


class Library(harness.Test):
    def symbols(self, kind):
        lines = output_of("nm", "-D", kind, harness.BUILD / "libmemattach-preload.so").splitlines()
        return [line.split()[-1].partition("@") for line in lines if line.split()[-2] != "w"]

    def test_it_imports_only_harmless_functions_of_glibc_2_17(self):
        imports = self.symbols("--undefined-only")
        self.assertTrue(imports)
        for name, _, version in imports:
            self.assertIn(name, ALLOWED_IMPORTS)
            self.assertLessEqual(int(re.search(r"GLIBC_2\.(\d+)", version)[1]), 17, name)

    def test_it_exports_one_symbol(self):
        (export,) = self.symbols("--defined-only")
        self.assertRegex(export[0], r"^memattach_library_\d+$")

    def test_it_has_no_thread_local_storage(self):
        segments = output_of("readelf", "-lW", harness.BUILD / "libmemattach-preload.so")
        self.assertIn(" LOAD ", segments)
        self.assertNotIn(" TLS ", segments)

    def test_it_needs_libc_alone_and_starts_first(self):
        dynamic = output_of("readelf", "-d", harness.BUILD / "libmemattach-preload.so")
        self.assertEqual(re.findall(r"NEEDED.*\[(.*)\]", dynamic), ["libc.so.6"])
        self.assertRegex(dynamic, "NOW NODELETE INITFIRST")
