"""Snapshots of jemalloc's heap, compared with its own statistics. MEMATTACH_JEMALLOC lists further libraries to try."""
import os
import re

import harness
from harness import children_of, output_of, program, report, run, wait_until
from snapshots import SnapshotTest

HEAP = "programs/jemalloc_heap.c"
SHARED, LINKED_IN = "gcc -O2 -s -pthread -ljemalloc", "gcc -O2 -s -pthread -l:libjemalloc_pic.a -lm"
LIBRARIES = ["", *filter(None, os.environ.get("MEMATTACH_JEMALLOC", "").split(":"))]
# A jemalloc ignores those that it lacks.
SETTINGS = ("", "tcache:false", "narenas:1,tcache_max:1024", "tcache_max:1048576,lg_tcache_max:20", "cache_oblivious:false",
            "retain:false,dirty_decay_ms:0", "dss:primary", "metadata_thp:always,percpu_arena:percpu", "junk:free",
            "slab_sizes:200-4096:8,bin_shards:1-512:4", "san_guard_large:2,san_guard_small:2", "prof:true,lg_prof_sample:14")
LARGEST_LOST = 320 << 10


def total(found, key):
    return sum(arena[key] for arena in found["arenas"])


class Jemalloc(SnapshotTest):
    def heap(self, *quirks, settings="", library="", recipe=SHARED):
        target = self.start(program(HEAP, recipe), *quirks, env=os.environ | {"MALLOC_CONF": settings, "LD_PRELOAD": library})
        self.told = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", target.output)}
        # A thread that is running may be changing its cache.
        if "busy" not in quirks:
            wait_until(lambda: all(harness.status_field(tid, "State") == "S" for tid in os.listdir(f"/proc/{target.pid}/task")),
                       "its threads wait")
        return target

    def assert_lost(self, found):
        self.assertTrue(found["complete"], self.words)
        lost = {row["size"]: row["unreachable"]["blocks"] for row in found["sizes"] if row["unreachable"]["blocks"]}
        # A stale word may hide a block, such as the loader's pointer to a file that it has unmapped.
        hidden = self.told["blocks"] - found["unreachable"]["blocks"]
        self.assertIn(hidden, range(min(self.told["blocks"], 3) + 1), lost)
        self.assertTrue(hidden * 64 <= self.told["bytes"] - found["unreachable"]["bytes"] <= hidden * LARGEST_LOST, lost)

    def assert_exact(self, found, has_other_metadata=False):
        self.assert_lost(found)
        # To jemalloc, the blocks in caches are allocated, and so are the caches, which it counts as internal.
        caches = self.told["allocated"] - found["used"]["bytes"] - total(found, "cached_bytes")
        if has_other_metadata:
            self.assertTrue(0 <= caches <= self.told["internal"], (caches, self.told))
        else:
            self.assertEqual(caches, self.told["internal"])
        self.assertEqual(total(found, "system_bytes"), self.told["active"] + self.told["dirty"])
        self.assertEqual(found["free"]["bytes"], total(found, "free_bytes") + total(found, "cached_bytes"))

    def test_each_setting(self):
        for library in LIBRARIES:
            for settings in SETTINGS:
                with self.subTest(library=library, settings=settings):
                    target = self.heap("threads", "explicit", settings=settings, library=library)
                    found = self.snapshot("-p", target.pid)
                    # The statistics count a small block that the profiler has sampled as a large one.
                    if "prof" in settings:
                        self.assert_lost(found)
                    else:
                        self.assert_exact(found, bool(library))
                    target.close()

    def test_linked_in_and_from_a_core(self):
        target = self.heap("threads", recipe=LINKED_IN)
        live = self.snapshot("-p", target.pid)
        self.assert_exact(live)
        self.assertGreater(total(live, "cached_bytes"), 0)
        core = self.gcore(target)
        done = run("memattach", "snapshot", "-o", self.trace, core)
        # From glibc 2.42 on, an older gcore stops reading a thread's stack at its guard.
        if harness.GLIBC >= 42 and done.returncode == harness.REFUSED:
            self.assertIn("zeros in place of a thread's stack", done.stderr)
            self.assertEqual(report(self.trace)["unreachable"]["blocks"], 0)
        else:
            self.assert_exact(self.snapshot(core))

    def test_a_static_program(self):
        target = self.heap("threads", recipe="gcc -O2 -s -static -pthread -l:libjemalloc.a -lm")
        self.assert_exact(self.snapshot("-p", target.pid, "--pause"))

    def test_two_copies_of_jemalloc(self):
        for library in LIBRARIES:
            found = self.snapshot("-p", self.heap("threads", recipe=LINKED_IN, library=library or "libjemalloc.so.2").pid)
            self.assert_lost(found)
            self.assertEqual([arena["kind"] for arena in found["arenas"]].count("main"), 2)

    def test_beside_glibc(self):
        # Older glibcs have hooks, through which a jemalloc that was built for them takes over their own functions.
        harness.need_glibc(34)
        found = self.snapshot("-p", self.heap("glibc").pid)
        self.assert_lost(found)
        self.assertEqual([(row["used"]["blocks"], row["unreachable"]["blocks"]) for row in found["sizes"] if row["size"] == 5000],
                         [(3, 1)])

    def test_the_caches_that_a_fork_leaves_behind_are_not_lost(self):
        child, = children_of(self.heap("threads", "fork").pid)
        found = self.snapshot("-p", child)
        self.assert_exact(found)

    def test_threads_caught_inside_jemalloc_lose_no_block(self):
        for library in LIBRARIES:
            target = self.heap("busy", settings="narenas:1", library=library)
            for _ in range(12):
                self.assert_lost(self.snapshot("-p", target.pid))
            target.close()

    def test_a_recording_finds_the_lost_blocks_too(self):
        done = run("memattach", "run", "--find-leaks", "-o", self.trace, program(HEAP, SHARED), "threads")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("freed memory was searched", done.stderr)
        totals = report(self.trace, "--cost=unreachable")["totals"]
        self.assertIn(int(re.search(r"blocks=(\d+)", done.stdout)[1]) - totals["unreachable_blocks"], range(4))

    def test_a_double_free_is_corruption(self):
        found = self.snapshot("-p", self.heap("double-free").pid, status=harness.REFUSED)
        self.assertIn("the heap is corrupt: a thread's list of freed blocks is broken", self.words)
        self.assertEqual((found["complete"], found["unreachable"]["blocks"]), (False, 0))

    def test_an_unknown_layout_is_refused(self):
        self.assert_refused(["memattach", "snapshot", "-p", self.heap("unknown").pid], "a jemalloc whose layout is not known")

    def test_redis(self):
        harness.need("redis-server")
        socket = self.folder / "redis"
        server = self.spawn("redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--enable-debug-command", "yes")
        server.expect("(?i)ready to accept")
        output_of("redis-cli", "-s", socket, "debug", "populate", "100000", "key", "200")

        def figure(name):
            return int(re.search(name + r":(\d+)", output_of("redis-cli", "-s", socket, "info", "memory"))[1])

        wait_until(lambda: figure("allocator_allocated") > figure("used_memory"), "it has asked jemalloc again")
        found = self.snapshot("-p", server.pid)
        # Redis leaves out what Lua and its libraries allocate, and its figures include the client that asks.
        self.assertTrue(0 < found["used"]["bytes"] - figure("used_memory") < 1 << 20, found["used"])
        self.assertAlmostEqual(found["used"]["bytes"] + total(found, "cached_bytes"), figure("allocator_allocated"),
                               delta=300 << 10)
        self.assertGreater(found["used"]["blocks"], 300000)
        self.assertLess(found["unreachable"]["bytes"], 1024)
