"""memreport on a watch's folder. The folders are written, so that they can span a night."""
import json
import os
import resource
import signal
from unittest import mock

import harness
from folders import CACHED_SIZE, EVENING, HOUR, LEAKED_SIZE, MINUTE, OOM_KILLED, SECOND, SIGNALLED, Folder, write_night
from harness import cost_under, folded, output_of, program, report, run, wait_until
from trace_writer import ANONYMOUS, DETACHED, EXITED, SCANNED_RSS, V8, TraceWriter

LEAK_OF_A_LIFE = 60 * 100 * LEAKED_SIZE


class FolderTest(harness.Test):
    def setUp(self):
        super().setUp()
        self.traces = self.folder / "traces"
        self.enterContext(mock.patch.dict(os.environ, TZ="UTC"))

    def restarts(self, *options):
        return [(each["time"][11:19], each["cause"], each["pid"]) for each in report(self.traces, *options)["restarts"]]


class Night(FolderTest):
    def setUp(self):
        super().setUp()
        self.night = write_night(self.traces)

    def test_the_first_screen_says_what_grew_before_the_kills(self):
        screen = "\n".join(output_of("memreport", self.traces).splitlines()[:40])
        for pattern in (r"^shop.service: shop --port 80 \(4 processes\)\n",
                        r"watched from 2026-12-28 18:00:00 to 2026-12-29 03:10:00 UTC",
                        r"\n +K +\?+ +K +K\n", r"Restarts: 3 OOM kills; unwatched for 30 min",
                        r"K 2026-12-29 03:00:00  OOM kill: pid 103, after 2 h 59 min, at an RSS of 52.9 MiB\n"
                        r" +it grew at remember",
                        r"\? 2026-12-28 22:00:00  gap: unwatched for 30 min 0 s, until 2026-12-28 22:30:00",
                        r"Growing\n\n  1\. .* growing by .*\n.*\n +at remember +shop.c:42\n.*\n +held by sessions\n",
                        r"Held by, in the snapshot of pid 103 at 2026-12-29 02:42:00\n"):
            self.assertRegex(screen, pattern)
        self.assertNotRegex(screen, "incomplete|approximate|Note")

    def test_json_has_the_kills_the_gap_and_the_holder(self):
        night = report(self.traces)
        self.assertEqual(self.restarts(),
                         [("21:00:00", "oom_kill", 101), ("00:00:00", "oom_kill", 102), ("03:00:00", "oom_kill", 103)])
        self.assertEqual(night["restarts"][1]["age_s"], 3 * 3600 - 6)
        self.assertEqual({restart["site"]["function"] for restart in night["restarts"]}, {"remember"})
        self.assertEqual([(gap["start_time"], gap["end_s"]) for gap in night["gaps"]],
                         [("2026-12-28T22:00:00+00:00", 4.5 * 3600)])
        self.assertEqual((night["service"]["name"], night["service"]["processes"], night["pid"]), ("shop.service", 4, 104))
        self.assertEqual([(site["site"]["function"], site["trend"] == "growing", site["held_by"][0]["path"])
                          for site in night["sites"]],
                         [("remember", True, ["sessions"]), ("fill_cache", False, ["cache"])])
        self.assertEqual((night["snapshot"]["pid"], night["snapshot"]["approximate"]), (103, False))

    def test_snapshots_add_no_bytes_and_ended_recordings_leave_the_peak(self):
        totals = report(self.traces)["totals"]
        self.assertEqual(totals["leaked_bytes"], 4 * LEAK_OF_A_LIFE + 5 * 200000 * CACHED_SIZE)
        self.assertEqual(totals["peak_bytes"], LEAK_OF_A_LIFE + 200000 * CACHED_SIZE)

    def test_a_window_has_its_own_kills_and_snapshot(self):
        self.assertEqual(self.restarts("--from", "-2h"), [("03:00:00", "oom_kill", 103)])
        self.assertEqual(self.restarts("--from", "22:10", "--to", "00:30"), [("00:00:00", "oom_kill", 102)])
        self.assertEqual(len(report(self.traces, "--from", "22:10")["gaps"]), 1)
        self.assertEqual(cost_under(folded(self.traces, "leaked", "--from=19:30", "--to=21:00"), "remember"), LEAK_OF_A_LIFE // 2)
        self.assertEqual(folded(self.traces, "leaked", "--by=holder"), {("sessions",): 5400 * 4008, ("cache",): 200000 * 104})
        self.assertEqual(folded(self.traces, "leaked", "--by=holder", "--to=01:00"), {("older_sessions",): 8000 * 4008})
        self.assertNotIn("snapshot", report(self.traces, "--to=22:00"))
        self.assert_refused(["memreport", "--by=holder", "--to=22:00", self.traces], "no snapshot in that window", 2)
        self.assert_refused(["memreport", "--from=22:10", "--to=22:20", self.traces],
                            "nothing was recorded from .* 22:10:00 to 22:20", 2)

    def test_a_window_loads_only_the_traces_near_it(self):
        self.assertEqual([trace["pid"] for trace in report(self.traces, "--from=01:00", "--to=02:00")["traces"]], [103])

    def test_every_format_filter_and_gate_takes_a_folder(self):
        for name in ("svg", "html", "pprof", "massif", "lines"):
            output_of("memreport", "--format", name, "-o", self.trace, self.traces)
            self.assertGreater(self.trace.stat().st_size, 100)
        focused = report(self.traces, "--focus=remember")
        self.assertEqual((focused["totals"]["leaked_bytes"], [holder["path"] for holder in focused["holders"]]),
                         (4 * LEAK_OF_A_LIFE, [["sessions"]]))
        self.assertEqual([run("memreport", "--focus=remember", f"--fail-over={limit}", self.traces).returncode
                          for limit in (4 * LEAK_OF_A_LIFE, 4 * LEAK_OF_A_LIFE - 1)], [0, 1])
        self.assert_refused(["memreport", "--follow", self.traces], "--follow cannot read the folder", 2)

    def test_a_folder_is_compared_with_a_folder_or_a_trace(self):
        base = Folder(self.folder / "before", "older.service")
        trace = base.process(7, -48 * HOUR, 2 * HOUR, DETACHED, 0, "remember")
        for name in (base.path, trace):
            self.assertEqual(report(self.traces, "--focus=remember", "--diff", name)["base_totals"]["leaked_bytes"],
                             LEAK_OF_A_LIFE)
            self.assertEqual(report(self.traces, "--focus=remember", "--from=-1h", "--diff", name)["base_totals"]["leaked_bytes"],
                             LEAK_OF_A_LIFE // 2)
        self.assertIn("compared with older.service", output_of("memreport", "--diff", base.path, self.traces))

    def test_several_folders_and_traces_lie_on_one_clock(self):
        other = Folder(self.folder / "other")
        other.process(102, -HOUR, 11 * HOUR, EXITED, 1)
        writer = TraceWriter(self.trace, start_us=EVENING - 2 * HOUR)
        writer.allocate(writer.bucket(["main", "elsewhere"], 1000), 1)
        writer.end_chunk()
        merged = report(self.traces, other.path, writer.finish())
        self.assertEqual(merged["start_time"], "2026-12-28T16:00:00+00:00")
        self.assertEqual([(os.path.basename(restart["folder"]), restart["worker"]) for restart in merged["restarts"]],
                         [("traces", False)] * 3 + [("other", False)])
        self.assertEqual(cost_under(folded(self.traces, "leaked", other.path, self.trace, "--from=17:00"), "elsewhere"), 0)
        self.assertEqual(cost_under(folded(self.traces, "leaked", other.path, self.trace, "--to=17:00"), "elsewhere"), 1000)

    def test_foreign_files_and_unfinished_ones_change_nothing(self):
        before = output_of("memreport", self.traces)
        TraceWriter(self.traces / "memattach.other.1.zst").finish()
        (self.traces / "notes.txt").write_text("notes")
        (self.traces / "watch-000050-pid1.zst").touch()
        (self.traces / "watch-000051-pid1.zst").write_text("no trace, although its name is like ours")
        (self.traces / "watch-000052-pid1.zst").mkdir()
        os.mkfifo(self.traces / "watch-000053-pid1.zst")
        with open(next(self.traces.glob("*pid104.zst")), "ab") as running:
            running.write(b"\x28\xb5\x2f\xfd\x00")
        self.assertEqual(output_of("memreport", self.traces), before)


class Watched(FolderTest):
    def test_a_real_watch_through_a_kill_and_its_own_restart(self):
        def watch(pid):
            watching = self.spawn("memattach", "watch", "--exact", "-p", pid, "-o", self.traces)
            watching.expect("memattach: attached")
            return watching

        def leak(service):
            service.send("leak\n")
            service.expect("done")

        service = self.start(program("programs/obedient.c"))
        first = watch(service.pid)
        leak(service)
        first.detach()
        second = watch(service.pid)
        leak(service)
        wait_until(lambda: cost_under(folded(self.traces), "leak_in_service") == 2000, "the folder has both blocks")
        self.assertEqual(self.restarts(), [])
        service.send("exit 3\n")
        self.assertEqual(second.status(), 0)
        found = report(self.traces)
        self.assertEqual([(restart["cause"], restart["pid"], restart["worker"]) for restart in found["restarts"]],
                         [("exit", service.pid, False)])
        self.assertEqual((found["service"]["processes"], len(found["gaps"])), (1, 1))


class Services(FolderTest):
    def setUp(self):
        super().setUp()
        self.service = Folder(self.traces)

    def test_an_empty_folder_is_refused(self):
        self.assert_refused(["memreport", self.traces], "has no recording", 2)

    def test_each_cause_is_named(self):
        self.service.process(1, 0, HOUR, EXITED, 1)
        self.service.process(2, HOUR, HOUR, EXITED, 4)
        self.service.process(3, 2 * HOUR, HOUR, SIGNALLED, signal.SIGSEGV)
        self.service.process(4, 4 * HOUR, HOUR, None)
        self.service.process(4, 6 * HOUR, HOUR, DETACHED, born_us=5 * HOUR + 30 * MINUTE)
        found = report(self.traces)
        self.assertEqual([(restart["cause"], restart.get("status"), restart.get("signal")) for restart in found["restarts"]],
                         [("exit", 0, None), ("exit", 3, None), ("signal", None, 11), ("unknown", None, None)])
        self.assertEqual([(gap["start_s"], gap["end_s"]) for gap in found["gaps"]], [(5 * 3600, 6 * 3600)])
        self.assertRegex(output_of("memreport", self.traces),
                         r"signal 11 \(Segmentation fault\): pid 3, .*; the next came 1 h 0 min later")

    def test_quick_restarts_are_no_workers(self):
        for pid in range(5):
            self.service.process(pid + 1, pid * 3 * SECOND, 3 * SECOND + SECOND // 5)
        self.assertEqual([restart["worker"] for restart in report(self.traces)["restarts"]], [False] * 5)

    def test_routine_exits_of_workers_are_summed(self):
        self.service.process(1, 0, 10 * HOUR, None)
        for i in range(50):
            end = (EXITED, 1) if i % 2 else (SIGNALLED, signal.SIGTERM)
            self.service.process(100 + i, i * MINUTE + SECOND, MINUTE, *end, steps=2)
        self.service.fold(HOUR, 200)
        for pid in (201, 202, 203):
            self.service.process(pid, 8 * HOUR, HOUR, OOM_KILLED, 0, "remember" if pid == 202 else "")
        found = report(self.traces)
        self.assertEqual([(each["cause"], each["pid"], each["processes"], each["worker"]) for each in found["restarts"]],
                         [("signal", 9999, 1, True), ("oom_kill", 202, 3, True)])
        self.assertEqual((found["service"]["worker_exits"], found["service"]["processes"]), (249, 254))
        starts = report(self.traces, "--focus=start_worker")["totals"]
        self.assertEqual((starts["leaked_bytes"], starts["frees"], starts["peak_bytes"]), (200 * 1000, 0, 1000))

    def test_each_kill_names_its_own_line_and_the_rate_is_that_of_its_time(self):
        self.service.process(1, 0, HOUR, OOM_KILLED, 0, "first_leak")
        self.service.process(2, HOUR, 500 * HOUR, EXITED)
        self.service.process(3, 501 * HOUR, HOUR // 2, OOM_KILLED, 0, "second_leak")
        self.service.process(4, 502 * HOUR, MINUTE, None)
        found = report(self.traces)
        self.assertEqual([restart.get("site", {}).get("function") for restart in found["restarts"]],
                         ["first_leak", None, "second_leak"])
        self.assertEqual([site["site"]["function"] for site in found["sites"][:2]], ["second_leak", "first_leak"])
        self.assertAlmostEqual(found["sites"][0]["growth_bytes_per_s"], LEAK_OF_A_LIFE / 1800, delta=LEAK_OF_A_LIFE / 18000)

    def test_a_night_is_judged_in_a_folder_that_began_a_month_before(self):
        self.service.process(1, -720 * HOUR, MINUTE, DETACHED)
        self.service.process(2, 0, HOUR, OOM_KILLED, 0, "remember")
        self.service.process(3, HOUR, MINUTE, None)
        self.assertRegex(output_of("memreport", self.traces), r"\nGrowing\n\n.* growing by .*\n.*\n +at remember")

    def test_lives_within_the_last_step_of_a_curve_do_not_add_up(self):
        self.service.process(1, -720 * HOUR, MINUTE, DETACHED)
        for pid in range(2, 7):
            self.service.process(pid, -100 * HOUR * pid, 100 * HOUR)
        for pid in range(10, 20):
            self.service.process(pid, pid * 10 * MINUTE, 10 * MINUTE)
        self.assertRegex(output_of("memreport", self.traces), r"blocks +[▁-█]*██[▁-█]* .*\n.*\n +at fill_cache")

    def test_a_folded_run_of_restarts_is_counted(self):
        self.service.fold(0, 200)
        self.assertRegex(output_of("memreport", self.traces),
                         r"Restarts: 1 signal, 199 exits\n"
                         r".* exit with status 0: the last of 199 processes, after 1 min 0 s on average")

    def test_a_collected_heap_is_judged_in_the_process_that_was_killed(self):
        for pid in (1, 2, 3):
            writer = self.service.begin(pid, pid * HOUR)
            for minute in range(60 if pid < 3 else 3):
                size = (20 + 10 * minute) << 20
                writer.end_chunk(MINUTE, [(SCANNED_RSS, size), (ANONYMOUS, size), (V8, size)])
            writer.finish(OOM_KILLED if pid < 3 else DETACHED)
        finding, = report(self.traces)["unseen_growth"]
        self.assertTrue(finding["growing"])
        self.assertRegex(finding["message"], r"V8.*\(in pid 2\)")
        self.assertRegex(output_of("memreport", self.traces), r"in pid 2 alone, until 2026-12-28 21:00:00\n.*anonymous.* 610 MiB")

    def test_an_approximate_snapshot_is_marked(self):
        write_night(self.folder / "night", is_approximate=True)
        self.assertRegex(output_of("memreport", self.folder / "night"), r"held by sessions  \(approximate\)")
        self.assertTrue(report(self.folder / "night")["snapshot"]["approximate"])
        self.assertTrue(report(self.folder / "night", "--by=holder")["approximate"])

    def test_the_largest_of_simultaneous_snapshots_is_shown_even_without_a_site(self):
        for pid, start_us in ((1, 0), (2, HOUR), (3, HOUR)):
            writer = self.service.begin(pid, start_us)
            writer.end_chunk(HOUR - SECOND)
            writer.finish(OOM_KILLED)
        self.service.snapshot(1, HOUR - MINUTE, [("before_the_restart", 1000, 9000)])
        self.service.snapshot(3, HOUR + MINUTE, [("sessions", 1000, 5000)])
        self.service.snapshot(2, HOUR + MINUTE + SECOND, [("arguments", 1000, 1)])
        self.assertRegex(output_of("memreport", self.traces), r"Held by, in the snapshot of pid 3 .*\n.* sessions ")
        self.assertEqual(folded(self.traces, "leaked", "--by=holder"), {("sessions",): 5000 * 1000})

    def test_no_holder_is_guessed_among_several_with_such_blocks(self):
        self.service.process(1, 0, HOUR, OOM_KILLED, 0, "remember")
        self.service.snapshot(1, HOUR - SECOND, [("sessions", LEAKED_SIZE + 8, 6000), ("older_pages", LEAKED_SIZE + 8, 9000)])
        found = report(self.traces)
        self.assertEqual((found["sites"][0]["held_by"], [holder["path"] for holder in found["holders"]]),
                         ([], [["older_pages"], ["sessions"]]))

    def test_coarse_time_is_mentioned_where_it_matters(self):
        self.service.process(1, 0, 10 * HOUR, DETACHED, 0, "remember", steps=120, coarse=(5 * HOUR, 5 * MINUTE))
        self.assertEqual(report(self.traces)["notes"] + report(self.traces, "--from=6h")["notes"], [])
        self.assertRegex(report(self.traces, "--from=19:02")["notes"][0],
                         "before 2026-12-28 23:00:00, time is coarse, in steps of up to 5 min .*window is widened")

    def test_more_traces_than_descriptors(self):
        self.service.process(1, 0, HOUR, None)
        for i in range(2000):
            self.service.process(100 + i, (i + 1) * SECOND, 200 * SECOND, leak="remember", steps=1)
        found = json.loads(output_of("memreport", "--format=json", "--focus=remember", self.traces,
                                     preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))))
        self.assertEqual((found["totals"]["leaked_blocks"], found["service"]["worker_exits"]), (2000 * 100, 2000))
