"""The HTML report, in a real browser. What is done with each page is in tests/browser/scenarios.js."""
import itertools
import json
import os
import subprocess
import unittest

import harness
from harness import TESTS, TOP, cost_under, folded, output_of, program, wait_until
from trace_writer import LOST, LOST_EVENTS, MARK, NOTE, POOL, SCANNED, SCRIPT, TraceWriter

HOSTILE = os.fsdecode(b'</script><img src=x onerror=alert(1)><!--"\\\n\x1b[2J\xff\xe2\x80\xae')
LONG_NAME = "Cache<std::basic_string<char, std::char_traits<char> >, std::vector<int> >::operator<<(int)"


def forty_sites(writer):
    return [writer.origin(["main", f"caller_{i % 3}", f"site_{i % 40}"], 24 + 37 * i) for i in range(100)]


class Page(harness.Test):
    @classmethod
    def setUpClass(cls):
        harness.need("chromium", "node")
        if not (TOP / "tests/node_modules/playwright-core").is_dir():
            raise unittest.SkipTest("playwright-core is not installed; run npm ci in tests/")
        cls.browser = subprocess.Popen(["node", TESTS / "browser/scenarios.js"], text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cls.addClassCleanup(cls.browser.communicate)

    def setUp(self):
        super().setUp()
        self.page = self.folder / "report.html"

    def browse(self, scenario, *arguments):
        if not self.page.exists():
            output_of("memreport", "-o", self.page, *arguments)
        print(json.dumps([scenario, *map(str, (self.page, *arguments))]), file=self.browser.stdin, flush=True)
        problems = json.loads(self.browser.stdout.readline() or '["the browser has ended"]')
        self.assertFalse(problems, "\n".join(problems))

    def test_the_verdict_and_a_dragged_range_have_the_figures_of_the_json(self):
        target = self.start(program("programs/leaks_by_steps.c"))
        memattach = self.attach(target.pid)
        for step in range(1, 9):
            target.work()
            wait_until(lambda: cost_under(folded(self.trace), "steady_leak") == 10000 * step, "a chunk has the step")
        memattach.detach()
        self.browse("verdictAndDragging", self.trace)

    def test_the_flame_graph_zooms_and_searches(self):
        self.attach_for_its_work(self.start(program("programs/many_paths.c")))
        self.browse("flameGraph", self.trace)

    def test_a_difference_is_coloured_by_change(self):
        self.attach_for_its_work(self.start(program("programs/many_paths.c")))
        base = self.trace.rename(self.folder / "base.zst")
        self.attach_for_its_work(self.start(program("programs/many_paths.c", "gcc -O2 -g -DREBUILT")))
        self.browse("difference", "--diff", base, self.trace)

    def test_a_snapshot(self):
        target = self.start(program("programs/many_paths.c"))
        target.work()
        output_of("memattach", "snapshot", "-p", target.pid, "-o", self.trace)
        self.browse("snapshot", self.trace)

    def test_a_sampled_trace_says_how_far_it_may_be_off(self):
        self.attach_for_its_work(self.start(program("programs/many_paths.c")), options=["--sample=2K"])
        self.browse("sampled", self.trace)

    def test_keys_reach_everything_and_the_fragment_keeps_the_view(self):
        writer = TraceWriter(self.trace)
        writer.churn(forty_sites(writer), 60, 10, seed=1)
        self.browse("keyboardAndTable", "--to=14", writer.finish())

    def test_hostile_names_stay_text(self):
        writer = TraceWriter(self.trace, HOSTILE)
        writer.add_source(POOL, HOSTILE)
        writer.remark(MARK, HOSTILE)
        writer.remark(NOTE, HOSTILE)
        origins = [writer.origin(["main", (HOSTILE, HOSTILE, 1, 0)], 9000), writer.origin(["main", LONG_NAME], 10),
                   writer.origin([(HOSTILE, HOSTILE, 1, SCRIPT)], 10, POOL, HOSTILE + "group")]
        for _ in range(10):
            for origin in origins:
                writer.allocate(origin, 1)
            writer.end_chunk()
        self.browse("hostileNames", writer.finish())
        self.assertNotIn("onerror", self.page.read_text())

    def test_sources_marks_suppressions_lost_blocks_and_caveats(self):
        writer = TraceWriter(self.trace)
        writer.add_source(POOL, "arena")
        origins = forty_sites(writer)[:15]
        # A default suppression takes these only in a range in which they are few.
        origins += [writer.origin(["main", f"caller_{i}", "_IO_file_doallocate"], 4096) for i in range(3)]
        origins += [writer.origin(["main", (f"handler_{i}", "app.lua", i, SCRIPT)], 64, POOL, f"context {i % 2}")
                    for i in range(1, 6)]
        writer.churn(origins, 100, 8, seed=2)
        writer.remark(MARK, "warm")
        for origin, born, count in writer.churn(origins, 100, 8, seed=3)[::2]:
            if writer.origins[origin][0] != POOL:
                writer.release(origin, born, count, LOST)
        writer.end_chunk(readings=[(SCANNED, 1), (LOST_EVENTS, 7)])
        writer.append()
        (self.folder / "known").write_text("leak:site_7\n")
        self.browse("everyKindOfData", "--suppressions", self.folder / "known", self.trace)

    def test_merged_traces_whose_chunks_overlap(self):
        writers = [TraceWriter(self.folder / f"{i}.zst", pid=i, start_us=10 ** 15 + i * 1234567) for i in range(3)]
        for seed, writer in enumerate(writers):
            writer.churn(forty_sites(writer), 40, 10, seed)
        self.browse("mergedTraces", *[writer.finish() for writer in writers])

    def test_what_is_too_much_to_keep_is_merged_and_totals_stay_exact(self):
        writer = TraceWriter(self.trace)
        paths = itertools.product(*[(f"turn_{i}_left", f"turn_{i}_right") for i in range(15)])
        origins = [writer.origin(["main", *path, f"site_{i % 6000}"], 16 + i % 500) for i, path in enumerate(paths)]
        writer.churn(origins, 1500, 100, seed=4)
        self.browse("tooMuchToKeep", writer.finish())
        self.assertLess(self.page.stat().st_size, 10 ** 7)

    def test_an_empty_trace_and_a_page_that_is_cut_off(self):
        self.browse("nothing", TraceWriter(self.trace).path)
        page = self.page.read_text()
        self.page.write_text(page[:page.index('id="source-0">') + 60])
        self.browse("cutOff")
