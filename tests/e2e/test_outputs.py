"""Each format with its real consumer; and progress, pipes, completion and the walk-through."""
import os
import re
import shutil
import signal
import subprocess
import time
from datetime import datetime
from xml.etree import ElementTree

import harness
import pprof
from harness import TESTS, TOP, output_of, program, wait_until

SAMPLE = TESTS / "traces/version-1.zst"
HOSTILE = os.fsdecode(b'<script>pwned()</script>]]>&"#;\n\xff\xef\xbf\xbf')
SVG = "{http://www.w3.org/2000/svg}"

# Uses the graph as a person would, and leaves what it saw in the page.
DRIVER = """<script><![CDATA[
const frame = (name) => [...document.querySelectorAll('.frame')].find((g) => g.getAttribute('data-name') === name);
const width = (name) => Math.round(frame(name).children[1].getBoundingClientRect().width);
const act = (target, type) => target.dispatchEvent(new MouseEvent(type, {bubbles: true}));
const seen = [width('by_one_path')];
act(frame('by_one_path'), 'click');
seen.push(width('by_one_path'), width('main'), width('turn_left'));
act(document.getElementById('reset'), 'click');
seen.push(width('by_one_path'));
window.prompt = () => '^turn_';
act(document.getElementById('search'), 'click');
act(frame('main'), 'mouseover');
seen.push(document.getElementById('matched').textContent, document.getElementById('details').textContent);
document.getElementById('heading').textContent = 'SEEN ' + seen.join('|') + ' END';
]]></script></svg>"""


class Formats(harness.Test):
    def record_work(self, binary, *options):
        self.attach_for_its_work(self.start(binary), options=options)

    def write(self, name, *options):
        output_of("memreport", "-o", self.folder / name, *options, self.trace)
        return self.folder / name

    def frames(self, *options):
        found = ElementTree.parse(self.write("graph.svg", *options)).getroot().iter(SVG + "g")
        return [{"name": group.get("data-name"), **group.find(SVG + "rect").attrib} for group in found]

    def test_the_flame_graph_zooms_and_searches_in_a_browser(self):
        harness.need("chromium")
        self.record_work(program("programs/many_paths.c"))
        graph = self.write("graph.svg")
        graph.write_text(graph.read_text().replace("</svg>", DRIVER))
        page = output_of("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
                         "--disable-background-networking", "--disable-component-update",
                         f"--user-data-dir={self.folder}/profile",
                         *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom", graph.as_uri())
        self.assertEqual(re.search(">SEEN (.*) END<", page)[1], "236|1180|1180|0|236|Matched: 80.0%|main (78.1 KiB, 100.00%)")

    def test_the_flame_graphs_directions_and_colours(self):
        self.record_work(program("programs/many_paths.c"))
        for options, second, root_is_lowest in (([], "_start", True), (["--inverted"], "_start", False),
                                                (["--reverse"], "by_many_paths", True)):
            frames = self.frames(*options)
            self.assertEqual((frames[1]["name"], int(frames[0]["y"]) > int(frames[1]["y"])), (second, root_is_lowest))
            for frame in frames:
                red, green, blue = map(int, re.findall(r"\d+", frame["fill"]))
                self.assertTrue(red < 50 and green >= 190 and blue < 210)
        self.assertEqual(self.frames("--reverse")[1]["width"], "944.00")
        base = self.trace.rename(self.folder / "base.zst")
        self.record_work(program("programs/many_paths.c", "gcc -O1 -g -DREBUILT"))
        fills = {frame["name"]: frame["fill"] for frame in self.frames("--diff", base)}
        self.assertEqual((fills["by_many_paths"], fills["by_one_path"]), ("rgb(255,150,150)", "rgb(65,65,255)"))

    def test_pprof_reads_all_four_sample_types(self):
        self.record_work(program("programs/known_costs.c"))
        file = self.write("heap.pb.gz")
        for kind, total in (("inuse_space", "100000B"), ("inuse_objects", "10"), ("alloc_space", "5164300B"),
                            ("alloc_objects", "1112")):
            unit = ["-unit=B"] * kind.endswith("space")
            self.assertIn(f"of {total} total", pprof.run("-top", *unit, f"-sample_index={kind}", file))
        self.assertRegex(pprof.run("-top", "-lines", file), r"(?s)Type: inuse_space.* 100% +leak \S+known_costs.c:\d+")

    def test_pprof_has_a_period_a_time_and_addresses_that_hold_across_processes(self):
        profiles = []
        for options in ([], ["--sample=1K"]):
            target = self.start(program("programs/known_costs.c"))
            memattach = self.attach(target.pid, *options)
            before = time.time()
            target.work()
            memattach.detach()
            profiles.append(pprof.Profile(self.write("heap.pb.gz")))
            written = re.search(r"Time: (\S+ [\d:]+)(\.\d+)?", profiles[-1].head)
            seconds = datetime.fromisoformat(written[1] + "+00:00").timestamp() + float(written[2] or 0)
            self.assertTrue(before <= seconds <= time.time())
        exact, sampled = profiles
        self.assertIn("PeriodType: space bytes\nPeriod: 1\n", exact.head)
        self.assertIn("PeriodType: space bytes\nPeriod: 1024\n", sampled.head)
        self.assertEqual(len(set(exact.addresses.values()) - {0}), len(exact.addresses))
        self.assertLessEqual(sampled.names.items(), exact.names.items())
        self.assertIn("leak", sampled.names.values())
        notes = output_of("readelf", "-n", program("programs/known_costs.c"))
        self.assertIn(re.search(r"Build ID: (\w+)", notes)[1], exact.mappings)

    def test_pprof_folds_the_smallest_stacks_and_keeps_the_totals(self):
        target = self.start(program("programs/served.c"))
        memattach = self.attach(target.pid)
        for order in ("paths 12000", "hold 1", "churn 2"):
            target.send(order)
            target.work()
        memattach.detach()
        for options, count, folded in (([], 10001, 2002), (["--top=2"], 3, 12000), (["--top=20000"], 12002, 0)):
            profile = pprof.Profile(self.write("heap.pb.gz", *options))
            self.assertEqual(len(profile.samples), count)
            self.assertEqual([profile.total(kind) for kind in pprof.TYPES], [12003, 192000 + 3 * 4096, 12001, 192000 + 4096])
            self.assertEqual((profile.total("inuse_space", "hold"), profile.total("alloc_objects", "churn")), (4096, 2))
            self.assertEqual(profile.total("inuse_objects", "[other stacks]"), folded)

    def test_ms_print_shows_the_peak_and_its_callers(self):
        harness.need("ms_print")
        self.record_work(program("programs/known_costs.c"))
        text = output_of("ms_print", self.write("massif.out.1"))
        self.assertRegex(text, r"(?s)\(peak\).*->99.01% \(5,000,000B\) 0x0: burst \(known_costs.c:\d+\).*main.*"
                               r"->100.00% \(100,000B\) 0x0: leak")

    def test_lines(self):
        source = TESTS / "programs/known_costs.c"
        at = {text: f"{source}:{number}" for number, line in enumerate(source.read_text().splitlines(), 1)
              for text in ("malloc(10000)", "malloc(50000)", "free(blocks", "malloc(100)", "realloc(") if text in line}
        self.record_work(program(source))
        text = output_of("memreport", "--format=lines", self.trace)
        self.assertEqual(re.findall(r"^[A-Z ]+:?$", text, re.M),
                         ["ALLOCATIONS", "REALLOCATIONS", "DEALLOCATIONS", "HEAP SUMMARY:"])
        self.assertIn(f"{at['malloc(50000)']}: 100 events\t+5000000 bytes\t-0 bytes\n", text)
        self.assertIn(f"REALLOCATIONS\n{at['realloc(']}: 1 events\t+200 bytes\t-100 bytes\n"
                      f"\tOverrides:\n\t\t{at['malloc(100)']}\n", text)
        self.assertIn("DEALLOCATIONS\nINTERNAL: 1101 events\t+0 bytes\t-5064200 bytes\n\tOverrides:\n", text)
        self.assertEqual(output_of("memreport", "--format=lines", "--leak-only", self.trace),
                         f"HEAP SUMMARY:\n{at['malloc(10000)']} holds 100000 bytes: 10 allocs, 0 frees\n")
        totals = harness.report(self.trace)["totals"]
        self.record_work(program(source), "--free-stacks")
        text = output_of("memreport", "--format=lines", self.trace)
        self.assertIn(f"{at['free(blocks']}: 100 events\t+0 bytes\t-5000000 bytes\n"
                      f"\tOverrides:\n\t\t{at['malloc(50000)']}\n", text)
        self.assertNotIn("INTERNAL", text)
        self.assertEqual(harness.report(self.trace)["totals"], totals)

    def test_a_trace_without_allocations_in_every_format(self):
        output_of("memattach", "run", "-o", self.trace, "true")
        for form in ("text", "json", "folded", "svg", "pprof", "massif", "lines"):
            for options in ([], ["--reverse"], ["--tree"]):
                self.assertEqual(self.write("empty", f"--format={form}", *options).stat().st_size > 0, form != "folded")

    def test_hostile_names_stay_text_in_every_format(self):
        harness.need("ms_print")
        binary = self.folder / "program"
        output_of("objcopy", f"--redefine-sym=leak_plain={HOSTILE}", program("cases/heap/plain_leak.c", "gcc -O2"), binary)
        self.attach_for_its_work(self.start(binary, HOSTILE))
        shown = '<script>pwned()</script>]]>&"#;\\x0a\\xff'
        self.assertEqual(self.frames()[-1]["name"], shown + "?")
        self.assertEqual(len(list(ElementTree.parse(self.folder / "graph.svg").iter(SVG + "script"))), 1)
        self.assertIn(shown.replace("#", "_"), output_of("ms_print", self.write("heap.massif")))
        self.assertIn(shown, pprof.run("-raw", self.write("heap.pprof")))
        for options in (["--format=lines"], ["--tree"], ["--reverse"]):
            self.assertIn(shown, output_of("memreport", *options, self.trace))


class Manners(harness.Test):
    def test_a_closed_pipe_is_silent(self):
        reading, writing = os.pipe()
        os.close(reading)
        done = subprocess.run(["memreport", SAMPLE], stdout=writing, stderr=subprocess.PIPE, restore_signals=False)
        os.close(writing)
        self.assertEqual((done.returncode, done.stderr), (-signal.SIGPIPE, b""))

    def test_a_long_read_shows_progress(self):
        os.mkfifo(self.trace)
        memreport = self.spawn("memreport", self.trace, terminal=True)
        with open(self.trace, "wb", buffering=0) as pipe:
            pipe.write(SAMPLE.read_bytes())
            skippable_frame = b"\x50\x2a\x4d\x18\0\0\0\0"
            wait_until(lambda: pipe.write(skippable_frame) and memreport.read_more(0), "something is shown")
        memreport.expect(r"(?s)memreport: reading, .*\r\x1b\[K.*open_session")

    def test_completion(self):
        for words, wanted in (("memreport --for", "--format"), ("memreport --format = s", "svg"), ("memreport --cost p", "peak"),
                              ("memattach r", "run"), ("memattach --free", "--free-stacks"),
                              ("memattach run memrep", "memreport"), ("memattach --track = fa", "faults"),
                              (f"memattach -p {os.getpid()}", str(os.getpid()))):
            command = words.split()[0]
            script = (f"source {TOP}/share/data/completion/{command}; COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}; "
                      f'_{command} {command}; echo "${{COMPREPLY[@]}}"')
            self.assertIn(wanted, output_of("bash", "-c", script).split(), words)

    def test_the_walk_through_does_what_it_says(self):
        """In the page's examples, "$" starts a command; other lines are part of its output, with ... for anything."""
        page = (TOP / "man/memattach.7").read_text().replace("\\&", "")
        lines = "".join(re.findall(r"(?s)\.Bd -literal -offset indent\n(.*?)\.Ed", page)).splitlines()
        shutil.copy(TOP / "share/doc/example/leaky.c", self.folder)
        script = "".join(f"{line[2:]}\necho @@@\n" for line in lines if line.startswith("$ "))
        shell = self.spawn("sh", "-ec", script)
        self.assertEqual(shell.status(), 0, shell.output)
        outputs, checked = iter(shell.output.split("@@@")), 0
        for line in lines:
            if line.startswith("$ "):
                output = next(outputs)
            else:
                pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
                self.assertRegex(output, pattern)
                checked += 1
        self.assertGreater(checked, 10)
