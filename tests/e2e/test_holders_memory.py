"""A snapshot's own memory: at most 600 MiB for 10 million blocks, in each of the benchmark's heaps.

A small heap must not take more for each block. Comparing two sizes leaves out what every snapshot takes.
"""
import sys

import harness
from harness import output_of, program, report

HEAP = harness.TESTS / "bench/snapshot_heap"
FEW_BLOCKS, MANY_BLOCKS = 200_000, 500_000
MOST_BYTES_PER_BLOCK = 600 * 2**20 / 10_000_000
PR_SET_THP_DISABLE = 41
# A child's largest size starts as its parent's, so a small process must start it.
LARGEST_CHILD = """import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))"""


def without_huge_pages():
    """Whether the kernel has one to spare is chance, and would change the figure by 2 MiB for each table."""
    harness.LIBC.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)


class BytesPerBlock(harness.Test):
    def setUp(self):
        super().setUp()
        if harness.is_sanitized():
            self.skipTest(f"{harness.NOT_APPLICABLE}the sanitizers take memory of their own")

    def measure(self, argv, blocks):
        """Returns the heap's blocks, and the largest resident size of memattach or a child."""
        target = self.start(*argv, blocks)
        kib = output_of(sys.executable, "-S", "-c", LARGEST_CHILD, "memattach", "snapshot", "-o", self.trace, "-p", target.pid,
                        preexec_fn=without_huge_pages)
        return report(self.trace)["used"]["blocks"], int(kib) * 1024

    def check(self, *argv):
        harness.need(argv[0])
        (few, least), (many, most) = (self.measure(argv, blocks) for blocks in (FEW_BLOCKS, MANY_BLOCKS))
        self.assertGreater(many - few, (MANY_BLOCKS - FEW_BLOCKS) / 2)
        self.assertLess((most - least) / (many - few), MOST_BYTES_PER_BLOCK)

    def check_native(self, shape):
        self.check(program("bench/snapshot_heap.c", "gcc -O2"), shape)

    def test_a_doubly_linked_list(self):
        self.check_native("doubly")

    def test_a_tree(self):
        self.check_native("tree")

    def test_a_hash_table(self):
        self.check_native("table")

    def test_python(self):
        self.check(sys.executable, HEAP.with_suffix(".py"))

    def test_lua(self):
        self.check("lua5.4", HEAP.with_suffix(".lua"))

    def test_luajit(self):
        self.check("luajit", HEAP.with_suffix(".lua"))

    def test_ruby(self):
        self.check("ruby", HEAP.with_suffix(".rb"))
