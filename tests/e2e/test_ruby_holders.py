"""What holds the memory of Ruby. MEMATTACH_RUBY may list other builds, with colons between."""
import re
import subprocess

import harness
import scripts
from harness import cost_under, folded
from snapshots import SnapshotTest

GARBAGE = ("[Ruby garbage]",)


@scripts.for_each_interpreter("MEMATTACH_RUBY", "/usr/bin/ruby")
class RubyHolders(scripts.ScriptTest, SnapshotTest):
    programs = harness.TESTS / "programs/ruby"
    maxDiff = None

    def grown(self, *script):
        target = self.start(*self.command(*script))
        target.work()
        return target

    def paths(self, *options, cost="leaked"):
        return folded(self.trace, cost, "--by=holder", *options)

    def blocks(self, size):
        """A block has 16 more bytes if it has taken a free chunk that was too small to split."""
        return self.paths(f"--focus=^{size} bytes$", f"--focus=^{size + 16} bytes$", cost="allocations")

    def assert_has_no_data(self):
        self.assertNotIn(b"customer_5512", subprocess.check_output(["zstd", "-dc", self.trace]))

    def check_places(self, found):
        marked = re.findall(r"# path: (.*) (\d+)$", self.script.read_text(), re.M)
        self.assertEqual(self.blocks(100008), {tuple(path.split(";")): int(count) for path, count in marked})
        self.assertEqual(sum(self.paths().values()), found["used"]["bytes"])
        self.assertNotRegex(self.words, "heap of Ruby|Ruby's")
        self.assert_has_no_data()

    def test_each_kind_of_place_is_named(self):
        target = self.grown("holders.rb")
        self.check_places(self.snapshot("-p", target.pid))
        target.finish()

    def test_a_core_has_the_same_holders(self):
        self.check_places(self.snapshot(self.gcore(self.grown("holders.rb"))))

    def test_dead_code_gives_no_names(self):
        for state, variables in ("unmarked", ["$evaluated", "$loaded"]), ("marked", ["$collected"]):
            with self.subTest(state):
                self.snapshot("-p", self.grown("dead_code.rb", state).pid)
                for variable in variables:
                    self.assertGreater(self.paths()[variable, "[*]"], 1000000)
                self.assert_has_no_data()

    def check_class_state(self):
        paths = self.paths()
        self.assertTrue(20000000 <= paths["Views", "TEMPLATES", "[*]"] <= 23000000, paths)
        self.assertTrue(4000000 <= paths["$bus", "@subscribers", "[*]"] <= 4400000, paths)
        if harness.output_of(self.interpreter, "-e", "print RUBY_VERSION") < "4":
            self.assertGreater(paths["[Ruby VM]", "[table of interned strings]"], 10000 * 24)
        self.assert_has_no_data()

    def test_class_state_in_a_snapshot(self):
        target = self.grown("class_state.rb")
        (arena,) = (arena for arena in self.snapshot("-p", target.pid)["arenas"] if arena["kind"] == "script")
        self.check_class_state()
        # It has made a few objects since it counted.
        self.assertAlmostEqual(arena["used_blocks"], int(re.search(r"slots=(\d+)", target.output)[1]), delta=50)

    def test_class_state_at_the_end_of_a_recording(self):
        self.attach_to("class_state.rb", options=["--holders"])
        self.check_class_state()

    def test_garbage_is_neither_held_nor_lost(self):
        target = self.grown("unheld.rb")
        found = self.snapshot("-p", target.pid)
        sizes = {row["size"]: row for row in found["sizes"]}
        self.assertEqual(sizes[7000]["unreachable"]["blocks"], 0)
        # A stale word may hold a few.
        self.assertGreater(self.blocks(7000)["$handles", "[*]"], 80)
        self.assertGreater(sizes[9000]["unreachable"]["blocks"], 80)
        for size in 11016, 13016, 15016:
            self.assertGreater(self.blocks(size).get(GARBAGE, 0), 80, self.blocks(size))
        self.assertEqual({kind for *_, kind, size in folded(self.trace, "unreachable")}, {"(no type)"})

    def test_a_corrupt_heap_gives_a_partial_answer(self):
        self.snapshot("-p", self.grown("corrupt.rb").pid)
        self.assertIn("Ruby's heap is corrupt, or in mid-change: an object is larger than its buffer", self.words)
        self.assertGreaterEqual(cost_under(self.paths(), "$intact"), 1000000)

    def test_another_version_is_not_misread(self):
        older = harness.output_of(self.interpreter, "-e", "print RUBY_VERSION") < "4"
        for version, words in (((9, 9), "the heap of Ruby 9.9 is unknown"),
                               ((4, 0) if older else (3, 1), "is corrupt, or not laid out as usual")):
            found = self.snapshot("-p", self.grown("disguised.rb", *version).pid)
            self.assertIn(words, self.words)
            self.assertNotIn("script", [arena["kind"] for arena in found["arenas"]])
