"""--holders: what holds each block when a recording ends. test_html.py has the tests of the page."""
import random
import subprocess

import harness
import services
from harness import cost_under, folded, output_of, report, run
from holder_traces import held_at_end, write_growing
from trace_writer import HOLDERS, TraceWriter, number, table, text

BY_HOLDER = "--by=holder"
USERS, NOTES, JOBS = (("state", "registry", member) for member in ("users", "notes", "jobs"))
SPARE, LATE, EARLY, ARENA = (("state", member) for member in ("spare", "late", "early", "arena"))
# In blocks.
NEW = {USERS: 360, NOTES: 100, JOBS: 20, SPARE: 50, LATE: 60}


def sizes(counts, size=1000):
    return {path: count * size for path, count in counts.items()}


class Recordings(harness.Test):
    maxDiff = None

    def attached(self, *options, flags=""):
        return self.attach_for_its_work(self.start(held_at_end(flags)), options=options)

    def ran(self, *options, flags=""):
        target = self.record(held_at_end(flags), options=options)
        target.work()
        target.finish()
        return target

    def lists(self, *options):
        """Only the program's lists of notes."""
        return {path: size for path, size in folded(self.trace, "leaked", BY_HOLDER, *options).items() if path in (*NEW, EARLY)}

    def test_under_run_each_byte_counts_once(self):
        target = self.ran("--holders")
        self.assertEqual(self.lists(), sizes({**NEW, EARLY: 200}))
        self.assertIn("the largest holder has 352 KiB: state.registry.users\n", target.output)
        found = report(self.trace, "--no-default-suppressions")
        self.assertNotIn("unreachable_bytes", found["totals"])
        roots = [holder for holder in found["holders"] if len(holder["path"]) == 1]
        self.assertEqual(sum(root["held"]["bytes"] - root["unrecorded_bytes"] for root in roots), found["totals"]["leaked_bytes"])
        self.assertEqual(sum(root["held"]["bytes"] for root in roots), sum(folded(self.trace, "leaked", BY_HOLDER).values()))
        for site in found["sites"]:
            self.assertEqual(sum(holder["bytes"] for holder in site["held_by"]), site["leaked_bytes"])

    def test_sites_and_holders_name_each_other(self):
        self.attached("--holders")
        found, shown = report(self.trace, "--reverse"), output_of("memreport", self.trace)
        held_by = {site["site"]["function"]: site["held_by"] for site in found["sites"]}
        self.assertEqual(held_by["add_note"], [{"path": list(NOTES), "bytes": 100000, "blocks": 100},
                                               {"path": list(SPARE), "bytes": 50000, "blocks": 50}])
        holders = {tuple(holder["path"]): holder for holder in found["holders"]}
        self.assertEqual([(site["site"]["function"], site["bytes"]) for site in holders[USERS]["allocated_at"]],
                         [("add_user", 300000), ("add_late", 60000)])
        self.assertEqual((holders[EARLY]["allocated_at"], holders[EARLY]["unrecorded_bytes"]), ([], 200000))
        self.assertEqual(report(self.trace, BY_HOLDER)["holders"], found["holders"])
        self.assertRegex(shown, r"at add_user .*\n +from main .*\n +held by state \. registry \. users\n")
        self.assertRegex(shown, r"held by state \. registry \. notes  \(67%\)\n +and by state \. spare  \(33%\)\n")
        self.assertRegex(shown, r"at lose .*\n(?: .*\n)+ +held by nothing")
        for options in ([], [BY_HOLDER]):
            self.assertRegex(output_of("memreport", *options, self.trace),
                             r"\nHeld by\n +352 KiB  state \. registry \. users  in 360 blocks of note\n"
                             r" +allocated at add_user  \S*held_at_end.c:\d+  \(83%\)\n +and at add_late .*\(17%\)\n"
                             r" +195 KiB  state \. early .*\n +allocated before the recording\n")

    def test_the_walk_is_whole_after_a_late_start_and_under_sampling(self):
        for flags, size in (("", 1000), ("-Wl,--no-as-needed -ljemalloc", 1024)):
            with self.subTest(flags):
                self.attached("--holders=paused", flags=flags)
                self.assertEqual(self.lists(), {**sizes(NEW), EARLY: 200 * size})
                self.attached("--holders", "--sample=4K", flags=flags)
                self.assertEqual(self.lists(), sizes({**NEW, EARLY: 200}, size))
                self.assertNotIn("estimates", output_of("memreport", BY_HOLDER, self.trace))
                self.assertIn("estimates", output_of("memreport", BY_HOLDER, "--from=late", self.trace))
                site, = (site for site in report(self.trace, "--reverse")["sites"] if site["site"]["function"] == "add_user")
                self.assertEqual([holder["path"] for holder in site["held_by"]], [list(USERS)])

    def test_another_allocator_has_the_holders_of_the_recorded_blocks(self):
        flags = "-Wl,--no-as-needed -l:libtcmalloc_minimal.so.4"
        target = self.ran("--holders", flags=flags)
        self.assertEqual(self.lists(), sizes({**NEW, EARLY: 200}))
        for words in (target.output, output_of("memreport", self.trace)):
            self.assertRegex(words, "libtcmalloc.* cannot be walked, so holders cover only the blocks that were recorded exactly")
        self.assertIn("without --sample", self.ran("--holders", "--sample", flags=flags).output)
        self.assertEqual(self.lists(), {})

    def test_find_leaks_implies_it(self):
        self.attached("--find-leaks")
        self.assertEqual(self.lists(), sizes({**NEW, EARLY: 200}))
        lost = folded(self.trace, "unreachable", BY_HOLDER, "--focus=lose")
        self.assertEqual(lost, {("[unreachable]",): cost_under(folded(self.trace, "unreachable"), "lose")})
        self.assertGreater(lost[("[unreachable]",)], 60000)

    def test_a_pools_chunks_have_the_path_of_their_backing(self):
        self.attached("--holders", "--pool=arena: alloc=arena_take(pool,size)")
        holder, = (holder for holder in report(self.trace)["holders"] if tuple(holder["path"]) == ARENA)
        self.assertEqual([(site["site"]["function"], site["bytes"]) for site in holder["allocated_at"]],
                         [("main", 7000), ("add_chunk", 3000)])
        for source, size in (("all", 10000), ("heap", 10000), ("arena", 3000)):
            self.assertEqual(folded(self.trace, "leaked", BY_HOLDER, "--source", source)[ARENA], size)

    def test_formats_filters_and_the_gate(self):
        base, rules = self.folder / "base.zst", self.folder / "rules"
        target = self.start(held_at_end())
        output_of("memattach", "snapshot", "--holders", "-p", target.pid, "-o", base)
        self.attach_for_its_work(target, options=["--holders"])
        rules.write_text("leak:add_user\n")
        for options, wanted in ((["--from=late"], {USERS: 60, LATE: 60}),
                                (["--to=late"], {**NEW, USERS: 300, LATE: 0, EARLY: 200}),
                                (["--older-than=1h"], {EARLY: 200}),
                                (["--thread=jobs"], {JOBS: 20}),
                                (["--focus=add_note"], {NOTES: 100, SPARE: 50}),
                                (["--focus=^registry$", "--ignore=add_late"], {USERS: 300, NOTES: 100, JOBS: 20}),
                                (["--ignore=^registry$"], {SPARE: 50, LATE: 60, EARLY: 200}),
                                (["--suppressions", rules], {**NEW, USERS: 60, EARLY: 200})):
            with self.subTest(options):
                self.assertEqual(self.lists(*options), {path: size for path, size in sizes(wanted).items() if size})
                own = {tuple(holder["path"]): holder["own"]["blocks"]
                       for holder in report(self.trace, BY_HOLDER, *options)["holders"]}
                self.assertEqual({path: own.get(path, 0) for path in wanted}, wanted)
        for name, wanted in (("svg", ">users"), ("massif", ": 360000 0x0: users "), ("html", "<!DOCTYPE"),
                             ("lines", "state . registry . users holds 360000 bytes")):
            self.assertIn(wanted, output_of("memreport", BY_HOLDER, f"--format={name}", self.trace))
        output_of("memreport", BY_HOLDER, "-o", self.folder / "held.pprof", self.trace)
        self.assertIn(b"registry", subprocess.check_output(["zcat", self.folder / "held.pprof"]))
        self.assertRegex(output_of("memreport", BY_HOLDER, "--tree", self.trace), r"352 KiB .*\+ users")
        self.assertEqual(self.lists(self.trace)[USERS], 720000)
        difference = output_of("memreport", BY_HOLDER, "--format=folded", "--diff", base, self.trace)
        self.assertIn("state;registry;users 0 360000\n", difference)
        self.assertIn("state;early 200000 200000\n", difference)
        for options, size in ((["--focus=^users$"], 360000), (["--focus=^early$", "--format=html"], 200000),
                              (["--focus=^users$", "--focus=^early$", "--diff", base], 360000)):
            for limit, status in ((size, 0), (size - 1, 1)):
                self.assertEqual(run("memreport", BY_HOLDER, *options, "--fail-over", limit, self.trace).returncode, status)
        for words, message in ((["--cost=peak"], "only for the blocks that were in use"), (["--source=mmap"], "not for mappings"),
                               (["--cost=unreachable"], "record with --find-leaks")):
            self.assert_refused(["memreport", BY_HOLDER, *words, self.trace], message, status=2)

    def test_bad_options_are_refused(self):
        for words, message in ((["--holders=now"], "--holders takes no value but 'paused'"),
                               (["--holders", "--track=mmap"], "--holders looks among the heap's blocks")):
            self.assert_refused(["memattach", "run", *words, "true"], message)

    def test_a_stored_recording_keeps_its_holders(self):
        self.trace = harness.TESTS / "traces/version-1-holders.zst"
        self.assertEqual(self.lists(), sizes({**NEW, EARLY: 200}))


class Layers(harness.Test):
    def check_script(self, interpreter, script, holder, slot_bytes=0):
        """The line that has leaked the most is held by `holder`, which in turn names that line."""
        harness.need(interpreter)
        script = harness.TESTS / "programs" / script
        for options in ([], ["--sample=64K"]):
            with self.subTest(options):
                self.attach_for_its_work(self.start(interpreter, script), options=["--holders", *options])
                found = report(self.trace)
                site = max(found["sites"], key=lambda site: site["leaked_bytes"])
                self.assertEqual((site["site"]["file"], site["held_by"][0]["path"]), (str(script), holder))
                held, = (other for other in found["holders"] if other["path"] == holder)
                self.assertEqual(held["allocated_at"][0]["site"], site["site"])
                if not options:
                    self.assertGreater(site["held_by"][0]["bytes"], 0.9 * site["leaked_bytes"])
                    self.assertLess(held["unrecorded_bytes"], slot_bytes or 0.05 * held["held"]["bytes"])

    def test_python(self):
        self.check_script("/usr/bin/python3", "python/module_state.py", ["__main__", "seen_requests", "[*]"])

    def test_lua(self):
        self.check_script("lua5.4", "lua/lookup_table.lua", ["lookup_table.lua", "label_lookup", "[*]"])

    def test_ruby(self):
        # No slot is recorded. Those of the keys and values have 40 bytes, but from Ruby 3.2 on a key's has 80.
        self.check_script("ruby", "ruby/class_state.rb", ["Views", "TEMPLATES", "[*]"], slot_bytes=10100 * (80 + 40))

    def test_the_blocks_behind_memory_contexts(self):
        with services.Postgres("context") as service:
            service.start()
            memattach = self.attach(service.sessions[0].backend, "--holders")
            service.load(300)
            memattach.detach()
        site, = (site for site in report(self.trace, "--reverse")["sites"] if site["site"]["function"] == "plant")
        self.assertEqual({holder["path"][0] for holder in site["held_by"]}, {"memory context prices"})
        # The headers of a context's blocks belong to no holder.
        self.assertAlmostEqual(sum(holder["bytes"] for holder in site["held_by"]), 100 * 4096, delta=100 * 64)


class Written(harness.Test):
    def test_a_growing_site_says_what_holds_it(self):
        shown = output_of("memreport", write_growing(self.trace))
        self.assertRegex(shown, r"\nGrowing\n\n.*\n.*\n +at remember .*\n.*\n"
                                r" +held by server \. sessions \[\*\] \. history  \(75%\)\n +and by server \. sessions \[\*\] ")
        self.assertNotIn("\x1b", shown + output_of("memreport", BY_HOLDER, "--format=lines", self.trace))
        self.assertEqual({site["trend"] for site in report(self.trace, BY_HOLDER)["sites"]} & {"growing"}, set())

    def test_a_damaged_record_leaves_the_rest(self):
        chance = random.Random(1)
        start = number(1) + text("root") + table([(0, 1)]) + table([(1, 0)])
        too_deep = number(1) + text("next") + table([(parent, 1) for parent in range(2000)]) + table([(2000, 0)])
        for payload in (start + table([(2, 1, 0, 0, 1, 10)]), start + table([(1, 2, 0, 0, 1, 10)]),
                        start + table([(1, 1, 0, 0, 1, 10, 0, 11)]), start[:-1], too_deep, chance.randbytes(40)):
            writer = TraceWriter(self.trace)
            writer.allocate(writer.bucket(["main"], 10), 1)
            writer.end_chunk()
            writer.add(HOLDERS, payload)
            found = report(writer.finish())
            self.assertEqual((found["totals"]["leaked_bytes"], found["notes"], "holders" in found),
                             (10, ["the record of what holds the blocks is damaged"], False))
            self.assert_refused(["memreport", BY_HOLDER, self.trace], "does not say what holds", status=2)
