"""What holds the memory of CPython. MEMATTACH_PYTHON may list other builds, with colons between."""
import os
import re
import subprocess

import harness
import scripts
from harness import cost_under, folded
from snapshots import SnapshotTest


@scripts.for_each_interpreter("MEMATTACH_PYTHON", "/usr/bin/python3")
class PythonHolders(scripts.ScriptTest, SnapshotTest):
    programs = harness.TESTS / "programs/python"
    maxDiff = None

    def grown(self, script, **variables):
        interpreter, *rest = self.command(script)
        target = self.start(interpreter, "-B", *rest, env=os.environ | variables)
        target.work()
        return target

    def paths(self, *options, cost="leaked"):
        return folded(self.trace, cost, "--by=holder", *options)

    def check_places(self, found):
        marked = re.findall(r"  # (.*) (\d+)$", self.script.read_text(), re.M)
        counts = self.paths("--focus", "^Payload$", cost="allocations")
        self.assertEqual({path: count for path, count in counts.items() if "Payload" not in path},
                         {tuple(path.split(";")): int(count) for path, count in marked})
        self.assertEqual(sum(self.paths().values()), found["used"]["bytes"])
        self.assertEqual(sum(arena["used_bytes"] for arena in found["arenas"]), found["used"]["bytes"])
        self.assertNotIn("Python's heap", self.words)
        self.assertNotIn(b"customer_5512", subprocess.check_output(["zstd", "-dc", self.trace]))

    def test_each_kind_of_place_is_named(self):
        target = self.grown("holders.py")
        self.check_places(self.snapshot("-p", target.pid))
        target.finish()

    def test_each_holder_has_its_bytes(self):
        self.snapshot("-p", self.grown("module_state.py").pid)
        paths = self.paths()
        for name, low, high in re.findall(r"^# expect: (\w+) (\d+)\.\.(\d+)$", self.script.read_text(), re.M):
            self.assertTrue(int(low) <= cost_under(paths, name) <= int(high), f"{name}: {cost_under(paths, name)}")
        self.assertEqual(max(paths, key=paths.get), ("__main__", "seen_requests", "[*]"))
        self.assertNotIn(b"customer_5512", subprocess.check_output(["zstd", "-dc", self.trace]))

    def test_a_program_without_a_file_keeps_its_names(self):
        code = "import collections, sys; rows = collections.namedtuple('Row', sys.argv[1])(bytes(10 ** 6)); input('ready\\n')"
        self.snapshot("-p", self.start(self.interpreter, "-c", code, "customer_5512").pid)
        self.assertGreater(self.paths()["__main__", "rows", "[*]"], 10 ** 6)
        self.assertNotIn(("[Python module]",), [path[:1] for path in self.paths()])

    def test_a_core_has_the_same_holders(self):
        self.check_places(self.snapshot(self.gcore(self.grown("holders.py"))))

    def test_other_allocators_give_the_same_holders(self):
        for allocator in "malloc", "debug":
            with self.subTest(allocator):
                self.check_places(self.snapshot("-p", self.grown("holders.py", PYTHONMALLOC=allocator).pid))

    def test_small_blocks_agree_with_python(self):
        target = self.grown("small_blocks.py")
        (arena,) = (arena for arena in self.snapshot("-p", target.pid)["arenas"] if arena["kind"] == "script")
        arenas, used = map(int, re.search(r"arenas=(\d+) used=(\d+)", target.output).groups())
        self.assertEqual(arena["system_bytes"], arenas << 20)
        # It has made and freed a few objects since it counted.
        self.assertAlmostEqual(arena["used_bytes"], used, delta=20000)

    def test_native_blocks_stay_under_their_objects(self):
        found = self.snapshot("-p", self.grown("native_blocks.py").pid)
        self.assertGreaterEqual(cost_under(self.paths(), "journal"), 3000000)
        self.assertGreaterEqual(self.paths()[("__main__", "interned", "[*]")], 200000)
        # A block has 16 more bytes if it has taken a free chunk that was too small to split.
        self.assertEqual(self.paths("--focus=^7000 bytes$", "--focus=^7016 bytes$", cost="allocations"),
                         {("__main__", "handles", "[*]"): 100})
        sizes = {row["size"]: row for row in found["sizes"]}
        # A stale word may hide a few.
        self.assertGreater(sizes[9000]["unreachable"]["blocks"], 80)
        self.assertEqual({group[-2:] for group in folded(self.trace, "unreachable")} - {("(no type)", "9016 bytes")},
                         {("(no type)", "9000 bytes")})
        garbage = self.paths("--focus", "^Cycle$", cost="allocations")
        self.assertGreater(garbage[("[unreferenced Python objects]",)], 500)
        self.assertEqual([path for path in garbage if path[0] == "__main__" and "Cycle" not in path], [])

    def test_a_suspended_greenlet_holds_its_variables(self):
        if harness.run(self.interpreter, "-c", "import greenlet").returncode:
            self.skipTest("greenlet is not installed")
        self.snapshot("-p", self.grown("greenlet_holders.py").pid)
        # A stale word of a native variable may share a few.
        self.assertGreater(cost_under(self.paths(), "request_body"), 80 * 50000)

    def test_a_corrupt_heap_gives_a_partial_answer(self):
        self.snapshot("-p", self.grown("corrupt.py").pid)
        self.assertRegex(self.words, "Python's heap is corrupt, or in mid-change: a container is larger than its block")
        self.assertGreaterEqual(cost_under(self.paths(), "intact"), 1000000)
