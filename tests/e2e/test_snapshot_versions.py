"""The snapshots in traces/, which every later memreport must read. Each version was taken of the same process."""
import harness
from harness import TESTS, folded, output_of, report, run
from snapshots import amount
from trace_writer import HEADER, number, table, text, zstd_frame

VERSIONS = (1, 2)
GROUPS = 20
REACHABLE = {
    ("anchored", "(no type)", "72712 bytes"): 72712,
    ("anchored", "(no type)", "648 bytes"): 648,
    ("anchored", "ui::Widget<int>", "40 bytes"): 800,
    ("stack only", "Node", "24 bytes"): 120,
}
ONLY_IN_WHOLE = {("anchored", "(no type)", "1000 bytes"): 1000}
LOST = {
    ("unreachable", "Node", "24 bytes"): 216,
    ("unreachable", "ui::Widget<double>", "72 bytes"): 216,
    ("unreachable", "unreferenced", "Node", "24 bytes"): 24,
    ("unreachable", "unreferenced", "(no type)", "200 bytes"): 800,
    ("unreachable", "unreferenced", "(no type)", "2008 bytes"): 2008,
}
UNDECIDED = {
    ("undecided", "(no type)", "200 bytes"): 800,
    ("undecided", "Node", "24 bytes"): 240,
    ("undecided", "ui::Widget<double>", "72 bytes"): 216,
}
TEXT = """
  used               76.7 KiB  in 46 blocks
    anchored         73.4 KiB  in 23 blocks that static data or a mapping leads to
    stack only          120 B  in 5 blocks that only a stack or register leads to
    unreachable      3.19 KiB  in 18 blocks that nothing leads to
      unreferenced   2.77 KiB  in 6 blocks that not even a lost block points to
  free               54.9 KiB  in 1 chunk that malloc keeps

Used by type
      blocks        used    anchored  stack only unreachable unreferenced
           8    75.4 KiB    72.6 KiB           -    2.74 KiB     2.74 KiB  (no type)
          20       800 B       800 B           -           -            -  ui::Widget<int>
          15       360 B           -       120 B       240 B         24 B  Node
           3       216 B           -           -       216 B            -  ui::Widget<double>

Used by size
      blocks        used    anchored  stack only unreachable unreferenced
           1    71.0 KiB    71.0 KiB           -           -            -  72712 bytes
           1    1.96 KiB           -           -    1.96 KiB     1.96 KiB  2008 bytes
           1      1000 B      1000 B           -           -            -  1000 bytes
           4       800 B           -           -       800 B        800 B  200 bytes
          20       800 B       800 B           -           -            -  40 bytes
           1       648 B       648 B           -           -            -  648 bytes
          15       360 B           -       120 B       240 B         24 B  24 bytes
           3       216 B           -           -       216 B            -  72 bytes

Free by size
      chunks        free
           1    54.9 KiB  under 64.0 KiB

Arenas
        size        used        free  free share    resident
     132 KiB    76.7 KiB    54.9 KiB         42%    16.0 KiB  main arena
"""


def kept(version, suffix=""):
    return TESTS / f"traces/version-{version}-snapshot{suffix}.zst"


class Versions(harness.Test):
    def test_text(self):
        for version in VERSIONS:
            self.assertIn(TEXT, output_of("memreport", kept(version)))

    def test_folded(self):
        for version in VERSIONS:
            self.assertEqual(folded(kept(version)), REACHABLE | ONLY_IN_WHOLE | LOST)
            self.assertEqual(folded(kept(version), "unreachable"), LOST)
            self.assertEqual(folded(kept(version, "-partial")), REACHABLE | UNDECIDED)

    def test_json(self):
        for version in VERSIONS:
            found, partial = report(kept(version)), report(kept(version, "-partial"))
            self.assertEqual([(row["size"], row["used"]["blocks"]) for row in found["sizes"]],
                             [(72712, 1), (2008, 1), (1000, 1), (200, 4), (40, 20), (648, 1), (24, 15), (72, 3)])
            self.assertEqual(found["types"][2], {"type": "Node", "used": amount(15, 24), "anchored": amount(0, 24),
                                                 "stack_only": amount(5, 24), "unreachable": amount(10, 24),
                                                 "unreferenced": amount(1, 24), "undecided": amount(0, 24)})
            self.assertEqual(found["totals"]["indirectly_unreachable_bytes"], 360)
            self.assertEqual((partial["complete"], partial["undecided"]), (False, {"blocks": 17, "bytes": 1256}))

    def test_filters_and_the_limit(self):
        for version in VERSIONS:
            self.assertEqual(report(kept(version), "--focus=Node", "--ignore=stack only")["used"], amount(10, 24))
            for limit, status in ((3263, 1), (3264, 0)):
                self.assertEqual(run("memreport", "--cost=unreachable", f"--fail-over={limit}", kept(version)).returncode, status)

    def test_versions_merge_and_compare(self):
        for first, second in (VERSIONS, VERSIONS[::-1]):
            self.assertEqual(folded(kept(first), "unreachable", kept(second)), {stack: 2 * size for stack, size in LOST.items()})
            self.assertEqual(report(kept(first), "--diff", kept(second))["sizes"], [])
            grown = report(kept(first), "--diff", kept(second, "-partial"))
            self.assertEqual([row["size"] for row in grown["sizes"]], [2008, 1000])

    def test_only_a_snapshot_says_version_2(self):
        def version_of(trace):
            harness.need("zstd")
            return ord(output_of("zstd", "-dc", trace).partition("memattach trace")[2][0])

        output_of("memattach", "run", "-o", self.trace, "true")
        self.assertEqual(version_of(self.trace), 1)
        snapshot = self.folder / "snapshot.zst"
        output_of("memattach", "snapshot", "-o", snapshot, "-p", self.start(harness.program("programs/known_heap.c")).pid)
        self.assertEqual(version_of(snapshot), 2)

    def test_an_impossible_group_is_damage(self):
        for row, is_damaged in (((5, 1, 8, 1), False), ((6, 1, 8, 1), True), ((5, 2, 8, 1), True), ((5, 1, 1 << 63, 1), True)):
            header = number(HEADER) + text(text("memattach trace") + number(2))
            groups = number(GROUPS) + text(number(1) + text("Node") + table([row]))
            self.trace.write_bytes(zstd_frame(header) + zstd_frame(groups))
            done = run("memreport", self.trace)
            self.assertEqual("damaged" in done.stdout + done.stderr, is_damaged, done)
