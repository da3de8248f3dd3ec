"""The HTML report, in a real browser. What is done with each page is in tests/browser/scenarios.js."""
import itertools
import os
import re

import harness
from browser import BrowserTest
from folders import HOUR, Folder, write_night
from harness import TOP, cost_under, folded, output_of, program, wait_until
from holder_traces import held_at_end, write_growing
from trace_writer import (CHUNK, EXEC, EXITED, HEAP, LOST, LOST_EVENTS, MAPPING_BUCKET, MARK, NOTE, OWN_MAPPINGS, POOL, SCANNED,
                          SCRIPT, V8, TraceWriter, number, table)

HOSTILE = os.fsdecode(b'</script><img src=x onerror=alert(1)><!--"\\\n\x1b[2J\xff\xe2\x80\xae')
LONG_NAME = "Cache<std::basic_string<char, std::char_traits<char> >, std::vector<int> >::operator<<(int)"


def forty_sites(writer):
    return [writer.bucket(["main", f"caller_{i % 3}", f"site_{i % 40}"], 24 + 37 * i) for i in range(100)]


class Modules(harness.Test):
    def test_the_lists_of_the_pages_files_are_complete_and_in_order(self):
        """html.c joins the modules into one script by dropping their import lines."""
        folder = TOP / "reader/report/html/page"
        embedded = re.findall(r'PAGE_FILE\("(.*?)"\)', (folder.parent / "html.c").read_text())
        distributed = re.findall(r"html/page/(\S+)", (TOP / "reader/report/report.am").read_text())
        self.assertCountEqual(embedded, os.listdir(folder))
        self.assertCountEqual(distributed, embedded)
        modules, names = [name for name in embedded if name.endswith(".js")], []
        for position, module in enumerate(modules):
            code = (folder / module).read_text()
            for line in re.findall("^import .*", code, re.M):
                imported = re.fullmatch(r"import {\w+(?:, \w+)*} from './(.*)';", line)
                self.assertTrue(imported, f"{module}: an import must fit on one line, and rename nothing")
                self.assertIn(imported[1], modules[:position], f"{module} must follow what it imports")
            names += re.findall(r"^(?:export )?(?:async )?(?:function|const|let|class) (\w+)", code, re.M)
        self.assertCountEqual(names, set(names))


class InEveryBrowser:
    def write_wrapped_trace(self):
        """Four stacks through `shared` are heavier together than the one through `alone`, but each is lighter."""
        writer = TraceWriter(self.trace)
        writer.allocate(writer.bucket(["main", "alone", "store", "zmalloc"], 10 << 20), 1)
        # One function may have lines in several files.
        for file in ("eval.c", "cases.h"):
            writer.allocate(writer.bucket(["main", ("evaluate", file, 5, 0), "operator new"], 1000), 1)
        writer.allocate(writer.bucket(["main", "grouped"], 500, group="sessions"), 1)
        writer.allocate(writer.bucket([], 300), 1)
        deep = writer.bucket(["main", *[f"deep_{i}" for i in range(60)]], 8)
        writer.free(deep, writer.allocate(deep, 2), 2)
        for _ in range(10):
            writer.end_chunk()
        for i in range(4):
            writer.allocate(writer.bucket(["main", f"caller_{i}", "shared", "store", "zmalloc"], 100000), 27 + i)
        writer.end_chunk()
        return writer.finish()

    def test_the_heaviest_stack_is_the_heaviest_whole_one(self):
        self.browse("heaviestStack", self.write_wrapped_trace())

    def test_sites_and_holders_lead_to_each_other(self):
        self.browse("holdersAndSites", write_growing(self.trace))

    def test_a_folder_shows_its_kills_and_gaps_by_the_clock(self):
        self.browse("night", write_night(self.folder / "traces", is_approximate=True).path)

    def test_back_undoes_one_step_and_reload_keeps_the_place(self):
        writer = TraceWriter(self.trace)
        writer.churn(forty_sites(writer), 60, 10, seed=1)
        self.browse("backAndReload", writer.finish())

    def test_nothing_is_cut_short_in_a_narrow_window(self):
        """A difference of scanned traces has the most columns."""
        for seed, path in enumerate((self.folder / "base.zst", self.trace)):
            writer = TraceWriter(path)
            buckets = [writer.bucket(["main", *[f"{LONG_NAME}_{i}_{j}" for j in range(14)], "site_with_many_callers"], 90000)
                       for i in range(45)]
            for bucket in buckets:
                writer.allocate(bucket, 1000 + 1000 * seed)
            writer.churn(forty_sites(writer), 20, 10, seed)
            writer.end_chunk(metrics=[(SCANNED, 1)])
            writer.finish()
        self.browse("narrowWindows", "--diff", self.folder / "base.zst", self.trace)


class Firefox(InEveryBrowser, BrowserTest):
    command = "firefox-esr"


class Page(InEveryBrowser, BrowserTest):
    def test_folded_workers_leave_the_curves(self):
        service = Folder(self.folder / "traces")
        service.fold(HOUR, 200)
        service.process(1, 0, 5 * HOUR, None, steps=600)
        self.browse("foldedWorkers", service.path)

    def test_a_double_click_zooms_once_and_tooltips_follow_the_page(self):
        self.browse("pointer", self.write_wrapped_trace())

    def test_a_difference_keeps_lines_apart_unless_they_have_moved(self):
        for growth, path in enumerate((self.folder / "base.zst", self.trace)):
            writer = TraceWriter(path)
            for name, line, count in [("same", 10, 5 + 3 * growth), ("same", 20, 5 - 2 * growth),
                                      ("moved", 30 + growth, 5 + growth)]:
                writer.allocate(writer.bucket([("main", "server.c", 1, 0), (name, "server.c", line, 0)], 1000), count)
            writer.end_chunk()
            writer.finish()
        self.browse("linesOfADifference", "--diff", self.folder / "base.zst", self.trace)

    def test_a_search_finds_what_focus_keeps(self):
        self.browse("searchAsFocus", self.write_wrapped_trace())

    def test_growth_that_no_site_shows_comes_first(self):
        writer = TraceWriter(self.trace)
        mapper, malloc = writer.bucket(["main", "map_segment"], 1 << 20), writer.bucket(["main", "bookkeeping"], 1000)
        for second in range(40):
            writer.allocate(malloc, 10)
            writer.end_chunk(1000000, [(MAPPING_BUCKET, mapper + 1), (OWN_MAPPINGS, second << 20), (V8, 1 + (second << 22))])
        self.browse("unseenGrowth", writer.finish())

    def test_a_page_of_a_window_names_it(self):
        writer = TraceWriter(self.trace)
        writer.churn(forty_sites(writer), 60, 10, seed=1)
        self.browse("window", "--from=2", "--to=9", writer.finish())

    def test_a_growing_site_that_is_freed_at_the_end_leads_to_its_flame_graph(self):
        writer = TraceWriter(self.trace)
        bucket, chunks = writer.bucket(["main", "hoard"], 1000), []
        for _ in range(100):
            chunks.append(writer.allocate(bucket, 400))
            writer.end_chunk()
        for chunk in chunks:
            writer.free(bucket, chunk, 400)
        writer.end_chunk(1000)
        self.browse("freedAtTheEnd", writer.finish(EXITED))

    def test_a_site_has_its_librarys_line_and_import_machinery_is_folded(self):
        writer = TraceWriter(self.trace)
        loader = [(f"load_{i}", "<frozen importlib._bootstrap>", 1 + i, SCRIPT) for i in range(3)]
        bucket = writer.bucket([("start", "/srv/app.py", 1, SCRIPT), *loader, ("handle", "/srv/views.py", 7, SCRIPT),
                                ("decode", "/usr/lib/python3.11/json/decoder.py", 353, SCRIPT)], 1000)
        for _ in range(100):
            writer.allocate(bucket, 400)
            writer.end_chunk()
        self.browse("libraryLines", writer.finish())

    def test_against_a_sampled_base_only_the_changes_have_errors(self):
        self.attach_for_its_work(self.start(program("programs/many_paths.c")), options=["--sample=2K"])
        base = self.trace.rename(self.folder / "base.zst")
        self.attach_for_its_work(self.start(program("programs/many_paths.c")))
        self.browse("sampledBase", "--diff", base, self.trace)

    def test_the_overview_and_a_dragged_range_have_the_figures_of_the_json(self):
        target = self.start(program("programs/leaks_by_steps.c"))
        memattach = self.attach(target.pid)
        for step in range(1, 9):
            target.work()
            wait_until(lambda: cost_under(folded(self.trace), "steady_leak") == 10000 * step, "a chunk has the step")
        memattach.detach()
        self.browse("overviewAndDragging", self.trace)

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

    def test_holders_in_ranges_and_the_flame_graph(self):
        self.browse("holdersInRanges", write_growing(self.trace))

    def test_holders_of_a_difference(self):
        self.browse("holdersOfADifference", "--diff", write_growing(self.folder / "base.zst"), write_growing(self.trace, scale=2))

    def test_light_holders_are_merged(self):
        self.browse("manyHolders", write_growing(self.trace, filler=30000))

    def test_a_recording_and_a_snapshot_open_by_holder(self):
        target = self.start(held_at_end())
        memattach = self.attach(target.pid, "--find-leaks")
        target.work()
        memattach.detach()
        output_of("memattach", "snapshot", "-p", target.pid, "-o", self.folder / "snapshot.zst")
        for trace in (self.trace, self.folder / "snapshot.zst"):
            self.page = trace.with_suffix(".html")
            self.browse("openedByHolder", "--by=holder", trace)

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
        buckets = [writer.bucket(["main", (HOSTILE, HOSTILE, 1, 0)], 9000), writer.bucket(["main", LONG_NAME], 10),
                   writer.bucket([(HOSTILE, HOSTILE, 1, SCRIPT)], 10, POOL, HOSTILE + "group")]
        for _ in range(10):
            for bucket in buckets:
                writer.allocate(bucket, 1)
            writer.end_chunk()
        self.browse("hostileNames", writer.finish())
        self.assertNotIn("onerror", self.page.read_text())

    def test_sources_marks_suppressions_lost_blocks_and_caveats(self):
        writer = TraceWriter(self.trace)
        writer.add_source(POOL, "arena")
        buckets = forty_sites(writer)[:15]
        # A default suppression takes these only in a range in which they are few.
        buckets += [writer.bucket(["main", f"caller_{i}", "_IO_file_doallocate"], 4096) for i in range(3)]
        buckets += [writer.bucket(["main", (f"handler_{i}", "app.lua", i, SCRIPT)], 64, POOL, f"context {i % 2}")
                    for i in range(1, 6)]
        writer.churn(buckets, 100, 8, seed=2)
        writer.remark(MARK, "warm")
        for bucket, chunk, count in writer.churn(buckets, 100, 8, seed=3)[::2]:
            if writer.buckets[bucket][0] != POOL:
                writer.free(bucket, chunk, count, LOST)
        writer.end_chunk(metrics=[(SCANNED, 1), (LOST_EVENTS, 7)])
        writer.append()
        (self.folder / "known").write_text("leak:site_7\n")
        self.browse("everyKindOfData", "--suppressions", self.folder / "known", self.trace)

    def write_varied_trace(self, path, seed):
        """Has suppressed stacks, lost blocks, chunks that take no time, and a block that grows in place."""
        writer = TraceWriter(path, pid=seed, start_us=10 ** 15 + seed * 1234567)
        buckets = forty_sites(writer)[:15]
        buckets += [writer.bucket(["main", f"caller_{i}", "_IO_file_doallocate"], 4096) for i in range(3)]
        for part in range(4):
            held = writer.churn(buckets, 20, 8, 10 * seed + part)
            writer.free(buckets[part], writer.allocate(buckets[part], 3), 1)
            writer.free(buckets[part], writer.chunk_count, 1, EXEC)
            writer.end_chunk(0)
            for bucket in (0, 16):
                writer.add(CHUNK, number(writer.time_us) + table([]) + number(HEAP) + number(0) +
                           table([(bucket, 0, 5000)], 0) + table([]))
                writer.chunk_count += 1
        for blocks in held[::2]:
            writer.free(*blocks, LOST)
        writer.end_chunk(metrics=[(SCANNED, 1)])
        (self.folder / "known").write_text("leak:site_7\n")
        return writer.finish()

    def test_any_range_has_the_figures_of_from_and_to(self):
        self.browse("anyRange", "--suppressions", self.folder / "known", self.write_varied_trace(self.trace, 1))

    def test_what_a_suppressed_block_holds(self):
        registry = harness.program("programs/lost_registry.c", f"gcc -O2 -g -I{harness.TOP}/share/include")
        output_of("memattach", "run", "--find-leaks", "-o", self.trace, registry)
        (self.folder / "known").write_text("leak:make_registry\n")
        self.browse("wholeTrace", "--suppressions", self.folder / "known", self.trace)

    def test_any_range_of_merged_traces_has_the_figures_of_from_and_to(self):
        self.browse("anyRangeWithoutPeak", *[self.write_varied_trace(self.folder / f"{i}.zst", i) for i in (2, 3)])

    def test_any_range_of_a_difference_has_the_figures_of_from_and_to(self):
        base = self.write_varied_trace(self.folder / "base.zst", 4)
        self.browse("anyRangeWithoutPeak", "--diff", base, self.write_varied_trace(self.trace, 5))

    def test_merged_traces_whose_chunks_overlap(self):
        writers = [TraceWriter(self.folder / f"{i}.zst", pid=i, start_us=10 ** 15 + i * 1234567) for i in range(3)]
        for seed, writer in enumerate(writers):
            writer.churn(forty_sites(writer), 40, 10, seed)
        self.browse("mergedTraces", *[writer.finish() for writer in writers])

    def test_a_process_that_has_ended_leaves_the_timeline_and_the_peak(self):
        writers = [TraceWriter(self.folder / f"{i}.zst", pid=i, start_us=10 ** 15 + i * 2500000) for i in range(4)]
        for writer in writers:
            bucket = writer.bucket(["main", "work"], 1000)
            for _ in range(10):
                writer.allocate(bucket, 100)
                writer.end_chunk()
        self.browse("recycledWorkers", *[writer.finish(EXITED) for writer in writers])

    def test_what_is_too_much_to_keep_is_merged_and_totals_stay_exact(self):
        writer = TraceWriter(self.trace)
        paths = itertools.product(*[(f"turn_{i}_left", f"turn_{i}_right") for i in range(17)])
        paths = itertools.islice(paths, 100000)
        buckets = [writer.bucket(["main", *path, f"site_{i % 6000}"], 16 + i % 500) for i, path in enumerate(paths)]
        for bucket in buckets:
            writer.allocate(bucket, 1)
        writer.churn(buckets, 1500, 100, seed=4)
        self.browse("tooMuchToKeep", writer.finish())
        self.assertLess(self.page.stat().st_size, 10 ** 7)

    def test_an_empty_trace_and_a_page_that_is_cut_off(self):
        self.browse("nothing", TraceWriter(self.trace).path)
        page = self.page.read_text()
        self.page.write_text(page[:page.index('id="source-0">') + 60])
        self.browse("cutOff")
