"""Checks what the tracking library imports and exports, however it is built, and what it takes from each thread."""
import bisect
import functools
import re
import shutil
import unittest
from pathlib import Path

import harness
import systems
from harness import output_of, program

# None of these allocates, waits for the loader, prints, aborts, starts a thread or sets errno.
ALLOWED_IMPORTS = {
    "__register_atfork", "getauxval", "makecontext",
    "memcmp", "memcpy", "memset", "stpcpy", "strchr", "strchrnul", "strcpy", "strlen", "strncmp", "strnlen",
}
LIBRARY = "libmemattach-preload.so"
# Ubuntu and Fedora add these flags to Debian's.
FURTHER_FLAGS = ("-flto=auto -ffat-lto-objects -fexceptions -fstack-clash-protection -fcf-protection -fno-omit-frame-pointer "
                 "-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3")


@functools.cache
def built_as_by_a_distribution():
    harness.need("dpkg-buildflags")
    if systems.CURRENT:
        raise unittest.SkipTest(f"{harness.NOT_APPLICABLE}the build would be the same as on the host")
    if (harness.TOP / "config.status").exists():
        raise unittest.SkipTest("a source tree that is configured in place allows no second build")
    environment = harness.small_environment(DEB_BUILD_MAINT_OPTIONS="hardening=+all")
    flags = {name: output_of("dpkg-buildflags", "--get", name, env=environment).strip()
             for name in ("CFLAGS", "CPPFLAGS", "LDFLAGS")}
    assert "-fstack-protector" in flags["CFLAGS"], flags
    flags["CFLAGS"] += f" {FURTHER_FLAGS}"
    folder = harness.SCRATCH / "distribution"
    folder.mkdir()
    output_of(harness.TOP / "configure", *(f"{name}={value}" for name, value in flags.items()), cwd=folder, env=environment)
    output_of("make", "-j2", "config.h", LIBRARY, cwd=folder, env=environment, timeout=600)
    return folder / LIBRARY


class Library(harness.Test):
    def library(self):
        return harness.BUILD / LIBRARY

    def symbols(self, kind):
        lines = output_of("nm", "-D", kind, self.library()).splitlines()
        return [line.split()[-1].partition("@") for line in lines if line.split()[-2] != "w"]

    def test_it_imports_only_harmless_functions_of_glibc_2_17(self):
        imports = self.symbols("--undefined-only")
        self.assertTrue(imports)
        for name, _, version in imports:
            self.assertIn(name, ALLOWED_IMPORTS)
            self.assertLessEqual(int(re.search(r"GLIBC_2\.(\d+)", version)[1]), 17, name)

    def test_it_exports_its_interface_and_its_early_start_alone(self):
        names = sorted(name for name, _, _ in self.symbols("--defined-only"))
        self.assertRegex(" ".join(names), r"^__gmon_start__ memattach_library_\d+$")

    def test_it_has_no_thread_local_storage(self):
        segments = output_of("readelf", "-lW", self.library())
        self.assertIn(" LOAD ", segments)
        self.assertNotIn(" TLS ", segments)

    def test_it_needs_libc_alone_and_starts_first(self):
        dynamic = output_of("readelf", "-d", self.library())
        self.assertEqual(re.findall(r"NEEDED.*\[(.*)\]", dynamic), ["libc.so.6"])
        self.assertRegex(dynamic, "NOW NODELETE INITFIRST")


class DistributionsLibrary(Library):
    def library(self):
        return built_as_by_a_distribution()

    def test_it_records(self):
        for file in (harness.BUILD / "memattach", harness.BUILD / "memattach-reader", self.library()):
            shutil.copy(file, self.folder)
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.spawn(self.folder / "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("memattach: attached")
        self.assertIn(str(self.folder / LIBRARY), Path(f"/proc/{target.pid}/maps").read_text())
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)


class PatchPlans(harness.Test):
    def test_a_child_records_lua_that_an_earlier_plan_hooked(self):
        harness.need("luajit")
        harness.need_host_libraries("LuaJIT")
        allocator = program("programs/lua/late_allocator.c", "gcc -O0 -shared -fPIC")
        target = self.record(program("programs/lua/forks_late.c"), allocator, options=["-f"])
        target.finish()
        self.assertNotIn("Lua is not recorded", target.output)
        parent = re.search(r"attached to (\d+)", target.output)[1]
        costs = [harness.cost_under(harness.folded(trace, "leaked", "--source=lua"), "child.lua")
                 for trace in self.folder.glob("*.zst") if trace.name != f"trace.{parent}.zst"]
        self.assertEqual(len(costs), 1)
        self.assertGreater(costs[0], 800000)


class ThreadState(harness.Test):
    def test_the_largest_plugin_that_loads_bare_loads_during_and_after_a_recording(self):
        def plugin(size):
            return program("programs/static_tls.c", f"gcc -O2 -shared -fPIC -DSIZE={size}")

        host = program("programs/static_tls.c", "gcc -O2 -l:libdl.so.2")
        sizes = range(16, 1 << 14, 16)
        too_large = bisect.bisect(sizes, False, key=lambda size: harness.run(host, plugin(size)).returncode != 0)
        self.assertIn(too_large, range(1, len(sizes)))
        largest = plugin(sizes[too_large - 1])

        self.attach_for_its_work(self.start(host, largest))
        target = self.start(host, largest)
        self.attach(target.pid).detach()
        target.work()
        target.finish()

    def test_threads_that_share_buckets_and_stacks_keep_their_own_state(self):
        crowd = program("programs/thread_states.c", f"gcc -O2 -g -pthread -I{harness.TOP}/share/include")
        for options in ([], ["--sample=1"]):
            self.attach_for_its_work(self.start(crowd), options=options)
            self.assert_leaked("leak_while_paused", 0)
            self.assert_leaked("leak_in_thread", 3 * 1500 * 1000)
