"""Reports through a trace's index. tests/unit/test_summaries.c compares many more windows."""
import re

import harness
from harness import TESTS, TOP, cost_under, folded, output_of, report, wait_until

KEPT = TESTS / "traces/version-1-indexed.zst"
FRAME, INDEX = b"\x28\xb5\x2f\xfd", b"\x5a\x2a\x4d\x18"
# So small that any trace of six segments is read through its summaries.
HASTY = "--budget=1"


def with_a_damaged_chunk(content):
    """Halfway through the frames that are not the index's."""
    index = [range(match.start(), match.start() + 8 + int.from_bytes(match[1], "little"))
             for match in re.finditer(re.escape(INDEX) + b"(?s:(....))", content)]
    frames = [match.start() for match in re.finditer(re.escape(FRAME), content)
              if not any(match.start() in part for part in index)]
    at = frames[len(frames) // 2] + 12
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1:]


class LongTraces(harness.Test):
    def test_a_real_recording(self):
        target = self.record(harness.program("programs/marks_time.c", f"gcc -O2 -g -I{TOP}/share/include"))
        wait_until(lambda: self.trace.read_bytes().count(INDEX) >= 7, "the index has seven segments")
        self.assertFalse(report(self.trace, HASTY)["complete"])
        target.finish()
        leaked = int(target.expect(r"leaked (\d+)\n")[1])
        self.assertEqual(cost_under(folded(self.trace, "leaked", HASTY), "leak"), leaked)
        trends = {site["site"]["function"]: site["trend"] for site in report(self.trace, HASTY)["sites"]}
        self.assertEqual(trends["leak"], "growing")
        for window in ([], ["--from=0.3"], ["--from=warm"], ["--from=0.1", "--older-than=2"]):
            with self.subTest(window=window):
                self.assertEqual(report(self.trace, HASTY, *window), report(self.trace, HASTY, "--exact", *window))
                for cost in ("leaked", "peak", "allocated"):
                    self.assertEqual(folded(self.trace, cost, HASTY, *window), folded(self.trace, cost, *window))
        self.assertIn("--exact", " ".join(report(self.trace, HASTY, "--from=0.1", "--ignore=^leak$")["notes"]))
        self.assertIn("source-0", output_of("memreport", "--format=html", HASTY, self.trace))
        output_of("zstd", "--test", self.trace)

    def test_the_kept_trace_is_read_through_its_index(self):
        self.trace.write_bytes(with_a_damaged_chunk(KEPT.read_bytes()))
        self.assertIn("damaged after byte", output_of("memreport", self.trace))
        keys = ("allocations", "frees", "allocated_bytes", "leaked_bytes", "leaked_blocks", "peak_bytes", "temporary")
        for window, totals in (([], (180, 146, 11217867, 2732015, 34, 3947428, 74)),
                               (["--from=0.1"], (169, 137, 11146922, 2725419, 32, 3940832, 68))):
            for summary in (report(KEPT, *window), report(self.trace, HASTY, *window)):
                self.assertEqual(summary["totals"], dict(zip(keys, totals)))
                self.assertTrue(summary["complete"])

    def test_a_peak_that_may_be_too_low_is_marked_and_can_be_had_exactly(self):
        window = ["--from=0.1", "--ignore=^B$"]
        self.assertRegex(output_of("memreport", HASTY, *window, KEPT), r"peak .* only --exact finds")
        for options in (["--exact"], ["--cost=peak"]):
            self.assertNotIn("--exact", output_of("memreport", HASTY, *window, *options, KEPT))
            self.assertEqual(report(KEPT, HASTY, *window, *options)["totals"], report(KEPT, *window)["totals"])

    def test_a_budget_must_be_a_size(self):
        for budget in ("0", "much"):
            self.assert_refused(["memreport", f"--budget={budget}", KEPT], "--budget takes a size", 2)
