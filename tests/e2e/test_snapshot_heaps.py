"""Healthy heaps that are hard to read: under each of malloc's tunables, in cores, and of a glibc that is not known."""
import os
import re

import harness
from harness import output_of, program, report, run
from snapshots import HARD, STATIC, SnapshotTest

ODD_POINTERS = "cases/reachability/held_by_odd_pointers.c"
# A glibc ignores those that it lacks.
TUNABLES = (
    "", "arena_max=1", "arena_max=1 tcache_max=4194304", "arena_test=1 arena_max=2", "tcache_count=0", "tcache_count=1",
    "tcache_count=127", "tcache_count=65535 tcache_unsorted_limit=1", "tcache_max=0", "tcache_max=65536",
    "tcache_max=4194304 mmap_threshold=16384", "mxfast=0", "mxfast=160 tcache_count=0", "mmap_threshold=0", "mmap_max=0",
    "mmap_max=3", "mmap_threshold=33554432", "top_pad=0", "top_pad=16777216", "trim_threshold=0", "perturb=165",
    "hugetlb=1", "hugetlb=2", "hugetlb=2 arena_max=1", "check=3",
)
# Before glibc 2.26, these variables took the place of tunables.
VARIABLES = {"arena_max": "MALLOC_ARENA_MAX", "arena_test": "MALLOC_ARENA_TEST", "mmap_max": "MALLOC_MMAP_MAX_",
             "mmap_threshold": "MALLOC_MMAP_THRESHOLD_", "top_pad": "MALLOC_TOP_PAD_", "perturb": "MALLOC_PERTURB_",
             "trim_threshold": "MALLOC_TRIM_THRESHOLD_", "check": "MALLOC_CHECK_"}


def tuned(settings):
    pairs = [setting.split("=") for setting in settings.split()]
    return (os.environ | {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in pairs)}
            | {VARIABLES[name]: value for name, value in pairs if name in VARIABLES})


def told(output):
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", output)}


class HeapTest(SnapshotTest):
    recipe = "gcc -O2 -g -pthread"

    def hard(self, *quirks, settings="arena_max=1"):
        target = self.start(program(HARD, self.recipe), *quirks, env=tuned(settings))
        self.lost = told(target.output)
        return target

    def assert_exact(self, found):
        self.assertEqual(found["unreachable"], {"blocks": self.lost["blocks"], "bytes": self.lost["usable"]},
                         {row["size"]: row["unreachable"]["blocks"] for row in found["sizes"]})

    def check_tunables(self, tunables):
        for settings in tunables:
            with self.subTest(settings):
                target = self.hard("guards", settings=settings)
                found = self.snapshot("-p", target.pid, "--pause")
                # The checks of malloc take some bytes of each block for themselves.
                if "check" in settings:
                    self.assertEqual(found["unreachable"]["blocks"], self.lost["blocks"])
                else:
                    self.assert_exact(found)
                target.close()

    def check_recording(self, *quirks, settings):
        done = run("memattach", "run", "--find-leaks", "-o", self.trace, program(HARD, self.recipe), *quirks, env=tuned(settings))
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("freed memory was searched", done.stderr)
        totals, lost = report(self.trace, "--cost=unreachable")["totals"], told(done.stdout)
        self.assertEqual((totals["unreachable_blocks"], totals["unreachable_bytes"]), (lost["blocks"], lost["bytes"]))


class Healthy(HeapTest):
    def test_each_tunable(self):
        self.check_tunables(TUNABLES)

    def test_a_single_mapped_block(self):
        self.snapshot("-p", self.start(program("programs/one_mapped_block.c")).pid)
        self.assertAlmostEqual(report(self.trace)["totals"]["leaked_bytes"] / (512 << 20), 1, delta=0.001)

    def test_a_copy(self):
        target = self.hard("guards")
        self.assert_exact(self.snapshot("-p", target.pid))
        self.assert_unharmed(target)

    def test_a_recording(self):
        for settings in ("", "arena_max=1 tcache_max=4194304", "hugetlb=2"):
            self.check_recording("guards", settings=settings)

    def test_a_static_program(self):
        self.recipe += f" {STATIC}"
        self.check_tunables(["", "arena_max=1"])

    def test_a_child_has_the_caches_of_threads_that_it_lacks(self):
        self.hard("fork")
        self.assert_exact(self.snapshot("-p", self.lost["pid"]))

    def assert_none_invented(self, found):
        """Where a stack's stale words count, some lost blocks may be hidden."""
        self.assertGreater(found["unreachable"]["blocks"], 0)
        self.assertEqual([row for row in found["sizes"] if row["unreachable"]["blocks"] and row["size"] < 5000
                          and (row["size"] not in (1000, 1016) or row["unreachable"]["blocks"] > 60)], [])

    def test_the_cache_of_a_thread_that_is_not_stopped(self):
        target = self.hard("blocked")
        harness.wait_until(lambda: self.snapshot("-p", target.pid) and "could not be stopped" in self.words, "it blocks")
        self.assert_none_invented(report(self.trace))

    def test_the_caches_of_threads_that_are_ending(self):
        target = self.hard("churn", settings="")
        for _ in range(20):
            self.assert_none_invented(self.snapshot("-p", target.pid))

    def test_a_core_from_the_kernel(self):
        self.assert_exact(self.snapshot(self.kernel_core(self.hard("guards"))))

    def test_a_core_from_gcore_is_right_or_says_what_it_lacks(self):
        core = self.gcore(self.hard())
        done = run("memattach", "snapshot", "-o", self.trace, core)
        if done.returncode == 0:
            self.assert_exact(report(self.trace))
        else:
            self.assertIn("zeros in place of a thread's stack", done.stderr)
            self.assertEqual(report(self.trace)["unreachable"]["blocks"], 0)

    def test_odd_pointers(self):
        for recipe in ("gcc -O2 -l:librt.so.1", "gcc -O2 -l:librt.so.1 -no-pie"):
            target = self.start(program(ODD_POINTERS, recipe))
            target.work()
            lost = {row["size"]: row["unreachable"]["blocks"] for row in self.snapshot("-p", target.pid)["sizes"]}
            self.assertEqual((lost[1000], sum(lost.values()) - lost[104]), (3, 4))
            self.assertIn(lost[104], range(997, 1001))
        chains = "".join(output_of("memattach", "snapshot", "-p", target.pid, "--why", line.split()[0])
                         for line in output_of("memattach", "snapshot", "-p", target.pid, "--list", "200").splitlines())
        self.assertEqual(sorted(map(int, re.findall(r"word at \+(\d+)", chains))), [*range(17, 120, 17), 189])


class UnknownVersion(HeapTest):
    def test_a_heap_that_passes_the_checks_is_read(self):
        for settings in ("", "arena_max=1 tcache_max=4194304", "mmap_threshold=0"):
            self.assert_exact(self.snapshot("-p", self.hard("newer", settings=settings).pid))

    def test_another_layout_is_refused_by_name(self):
        for change in ("bins", "mapped-chunks"):
            self.assert_refused(["memattach", "snapshot", "-p", self.hard("newer", change).pid, "-o", self.trace],
                                r"runs on glibc 2\.99, which is newer.*--find-leaks")
            self.assertFalse(self.trace.exists())

    def test_another_kind_of_cache_is_never_misread(self):
        done = run("memattach", "snapshot", "-p", self.hard("newer", "cache").pid, "-o", self.trace)
        # An old glibc has no cache to change.
        if done.returncode == 0:
            self.assert_exact(report(self.trace))
        else:
            self.assertRegex(done.stderr, r"runs on glibc 2\.99.*cache")

    def test_a_recording_says_that_it_may_miss_some(self):
        done = run("memattach", "run", "--find-leaks", "-o", self.trace, program(HARD, self.recipe), "newer", "mapped-chunks")
        self.assertRegex(done.stderr, r"heap of glibc 2\.99 is not laid out.*may hide lost blocks")
        stacks = harness.folded(self.trace, "unreachable")
        self.assertLessEqual(sum(stacks.values()), told(done.stdout)["bytes"])
        self.assertGreater(harness.cost_under(stacks, "lose_in_frame"), 0)
